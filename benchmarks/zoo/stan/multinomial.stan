data {
  array[5] int counts;
}
parameters {
  simplex[5] share;
}
model {
  share ~ dirichlet([1, 2, 3, 2, 1]');
  counts ~ multinomial(share);
}
generated quantities {
  real total = sum(share);
}
