data {
  int N;
  array[N] vector[2] y;
}
parameters {
  vector[2] mu;
  cov_matrix[2] Sigma;
}
model {
  mu ~ normal(0, 1);
  Sigma ~ inv_wishart(7, [[4, 1], [1, 4]]);
  y ~ multi_normal(mu, Sigma);
}
