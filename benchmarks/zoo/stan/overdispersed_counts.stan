data {
  int N;
  matrix[N, 2] X;
  array[N] int<lower=0> y;
}
parameters {
  real intercept;
  vector[2] beta;
  real<lower=0> phi;
}
model {
  intercept ~ normal(1.5, 0.5);
  beta ~ normal(0, 0.4);
  phi ~ gamma(4, 1);
  y ~ neg_binomial_2_log(intercept + X * beta, phi);
}
