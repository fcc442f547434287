data {
  int N;
  array[N] vector[3] y;
}
parameters {
  vector[3] mu;
  vector<lower=0>[3] sigma;
  cholesky_factor_corr[3] L;
}
model {
  mu ~ normal(0, 2);
  sigma ~ lognormal(0, 0.4);
  L ~ lkj_corr_cholesky(2);
  y ~ multi_normal_cholesky(mu, diag_pre_multiply(sigma, L));
}
generated quantities {
  matrix[3, 3] Omega = multiply_lower_tri_self_transpose(L);
}
