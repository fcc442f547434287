data {
  int N;
  vector[N] y;
}
parameters {
  ordered[2] centre;
  real<lower=0, upper=1> weight;
}
model {
  centre ~ normal([-2, 2], 0.7);
  weight ~ beta(4, 4);
  for (n in 1:N) {
    target += log_mix(weight, normal_lpdf(y[n] | centre[1], 1), normal_lpdf(y[n] | centre[2], 1));
  }
}
