data {
  int N;
  vector[N] treated;
  vector[N] time;
  array[N] int censored;
}
parameters {
  real intercept;
  real effect;
  real<lower=0> shape;
}
model {
  intercept ~ normal(0, 0.5);
  effect ~ normal(0, 0.5);
  shape ~ gamma(8, 5);
  for (n in 1:N) {
    real scale = exp(intercept + effect * treated[n]);
    if (censored[n]) {
      target += weibull_lccdf(time[n] | shape, scale);
    } else {
      target += weibull_lpdf(time[n] | shape, scale);
    }
  }
}
