data {
  int N;
  array[N] int<lower=1, upper=6> group;
  vector[N] x;
  vector[N] y;
}
parameters {
  vector[2] beta;
  vector<lower=0>[2] tau;
  cholesky_factor_corr[2] L;
  matrix[2, 6] z;
  real<lower=0> sigma;
}
transformed parameters {
  matrix[6, 2] u = (diag_pre_multiply(tau, L) * z)';
}
model {
  beta ~ normal(0, 1);
  tau ~ gamma([6, 3], 8);
  L ~ lkj_corr_cholesky(2);
  to_vector(z) ~ normal(0, 1);
  sigma ~ lognormal(0, 0.2);
  y ~ normal(beta[1] + u[group, 1] + (beta[2] + u[group, 2]) .* x, sigma);
}
