data {
  array[10] int<lower=0> trials;
  array[10] int<lower=0> successes;
}
parameters {
  real<lower=0, upper=1> centre;
  real<lower=0> concentration;
  vector<lower=0, upper=1>[10] chance;
}
model {
  centre ~ beta(6, 6);
  concentration ~ gamma(10, 1);
  chance ~ beta(centre * concentration, (1 - centre) * concentration);
  successes ~ binomial(trials, chance);
}
