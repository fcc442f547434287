data {
  int N;
  vector[N] x;
  vector[N] y;
}
transformed data {
  vector[N] centred = x - mean(x);
}
parameters {
  real level;
  real slope;
  real<lower=0> sigma;
  real<lower=1> nu;
}
model {
  target += student_t_lpdf(level | 3, 0, 2.5);
  target += normal_lpdf(slope | 0, 1);
  target += exponential_lpdf(sigma | 1);
  target += gamma_lpdf(nu | 2, 0.1);
  target += student_t_lpdf(y | nu, level + slope * centred, sigma);
}
generated quantities {
  real intercept = level - slope * mean(x);
}
