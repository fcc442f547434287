data {
  int N;
  array[N] real x;
  vector[N] y;
}
parameters {
  real<lower=0> amplitude;
  real<lower=0> length_scale;
  real<lower=0> sigma;
}
model {
  matrix[N, N] K = add_diag(gp_exp_quad_cov(x, amplitude, length_scale), square(sigma));
  amplitude ~ lognormal(0, 0.4);
  length_scale ~ inv_gamma(6, 5);
  sigma ~ lognormal(-1, 0.4);
  y ~ multi_normal_cholesky(rep_vector(0, N), cholesky_decompose(K));
}
