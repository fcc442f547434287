data {
  int T;
  vector[T] y;
}
parameters {
  real mu;
  real<lower=-1, upper=1> phi;
  real<lower=0> sigma;
}
model {
  mu ~ normal(1, 1);
  phi ~ normal(0.3, 0.3);
  sigma ~ lognormal(0, 0.4);
  y[1] ~ normal(mu, sigma / sqrt(1 - square(phi)));
  y[2:T] ~ normal(mu + phi * (y[1:(T - 1)] - mu), sigma);
}
