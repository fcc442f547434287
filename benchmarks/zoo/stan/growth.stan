functions {
  vector logistic_growth(real t, vector size, real rate, real capacity) {
    return rate * size .* (1 - size / capacity);
  }
}
data {
  int T;
  array[T] real times;
  vector[T] y;
}
parameters {
  real<lower=0> rate;
  real<lower=0> capacity;
  real<lower=0> sigma;
}
model {
  array[T] vector[1] size = ode_rk45(logistic_growth, [1]', 0, times, rate, capacity);
  rate ~ lognormal(0, 0.3);
  capacity ~ lognormal(2.5, 0.3);
  sigma ~ lognormal(-1.5, 0.3);
  y ~ lognormal(log(size[:, 1]), sigma);
}
