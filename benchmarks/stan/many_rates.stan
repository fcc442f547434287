// A count for each of J sites, whose log rates share a normal distribution.
data {
  int<lower=1> J;
  array[J] int<lower=0> y;
}
parameters {
  real mu;
  real<lower=0> tau;
  vector[J] z;
}
model {
  mu ~ normal(0.5, 0.5);
  tau ~ lognormal(-1, 0.3);
  z ~ std_normal();
  y ~ poisson_log(mu + tau * z);
}
