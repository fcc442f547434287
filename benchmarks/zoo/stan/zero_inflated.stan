data {
  int N;
  array[N] int<lower=0> y;
}
parameters {
  real<lower=0, upper=1> zero;
  real<lower=0> rate;
}
model {
  zero ~ beta(2, 5);
  rate ~ gamma(6, 2);
  for (n in 1:N) {
    if (y[n] == 0) {
      target += log_sum_exp(log(zero), log1m(zero) + poisson_lpmf(0 | rate));
    } else {
      target += log1m(zero) + poisson_lpmf(y[n] | rate);
    }
  }
}
