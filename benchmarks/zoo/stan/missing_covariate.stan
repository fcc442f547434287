data {
  vector[16] x_seen;
  vector[20] y;
}
parameters {
  vector[4] x_missing;
  real x_mean;
  real slope;
}
model {
  vector[20] x = append_row(x_seen, x_missing);
  x_mean ~ normal(0, 1);
  slope ~ normal(0.5, 0.5);
  x ~ normal(x_mean, 1);
  y ~ normal(slope * x, 1);
}
