data {
  int T;
  vector[T] y;
}
parameters {
  vector[T] level;
  real<lower=0> drift;
  real<lower=0> noise;
}
model {
  drift ~ lognormal(0, 0.3);
  noise ~ lognormal(-0.5, 0.3);
  level[1] ~ normal(0, 2);
  for (t in 2:T) {
    level[t] ~ normal(level[t - 1], drift);
  }
  y ~ normal(level, noise);
}
