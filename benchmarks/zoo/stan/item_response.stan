data {
  int N;
  array[N] int<lower=1, upper=12> person;
  array[N] int<lower=1, upper=4> item;
  array[N] int<lower=0, upper=1> correct;
}
parameters {
  vector[12] ability;
  vector<lower=0>[4] discrimination;
  vector[4] difficulty;
}
model {
  ability ~ normal(0, 1);
  discrimination ~ lognormal(0.3, 0.4);
  difficulty ~ normal(0, 1);
  correct ~ bernoulli_logit(discrimination[item] .* (ability[person] - difficulty[item]));
}
