// A Gaussian process with a squared-exponential kernel, its latent values integrated out.
data {
  int<lower=1> N;
  array[N] real x;
  vector[N] y;
}
parameters {
  real<lower=0> length_scale;
  real<lower=0> amplitude;
  real<lower=0> sigma;
}
model {
  matrix[N, N] covariance = add_diag(gp_exp_quad_cov(x, amplitude, length_scale), square(sigma));
  length_scale ~ lognormal(0, 0.5);
  amplitude ~ lognormal(0, 0.5);
  sigma ~ lognormal(-1, 0.5);
  y ~ multi_normal_cholesky(rep_vector(0, N), cholesky_decompose(covariance));
}
