data {
  vector[8] y;
  vector[8] se;
}
parameters {
  real mu;
  real<lower=0> tau;
  vector[8] z;
}
transformed parameters {
  vector[8] theta = mu + tau * z;
}
model {
  mu ~ normal(0, 5);
  tau ~ normal(0, 5);
  z ~ normal(0, 1);
  y ~ normal(theta, se);
}
