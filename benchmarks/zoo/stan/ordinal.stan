data {
  int N;
  vector[N] x;
  array[N] int<lower=1, upper=4> rating;
}
parameters {
  real slope;
  ordered[3] cutpoints;
}
model {
  slope ~ normal(0, 1);
  cutpoints ~ normal(0, 1.5);
  rating ~ ordered_logistic(slope * x, cutpoints);
}
