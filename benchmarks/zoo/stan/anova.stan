data {
  int N;
  array[N] int<lower=1, upper=5> group;
  vector[N] y;
}
parameters {
  real grand_mean;
  sum_to_zero_vector[5] effect;
  real<lower=0> sigma;
}
model {
  grand_mean ~ normal(0, 2);
  effect ~ normal(0, 1);
  sigma ~ gamma(4, 4);
  y ~ normal(grand_mean + effect[group], sigma);
}
generated quantities {
  real total = sum(effect);
}
