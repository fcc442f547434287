data {
  int N;
  vector<lower=0>[N] y;
}
parameters {
  real mu;
  real<lower=0> sigma;
}
model {
  mu ~ normal(1, 0.7);
  sigma ~ gamma(6, 5);
  for (n in 1:N) {
    y[n] ~ normal(mu, sigma) T[0, ];
  }
}
