"""What the data say of each quantity, learned from other simulations. It is a covariate."""
