"""NumPyro models, with truths from their own priors."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import sample
from numpyro.contrib.control_flow import scan

from sbcray.backends import NumPyro
from sbcray.generators import PriorPredictive


def scanned_series():
    def model(y):
        phi, sigma = sample("phi", dist.Uniform(-0.8, 0.8)), sample("sigma", dist.Gamma(6, 6))

        def step(last, observed):
            return sample("y", dist.Normal(phi * last, sigma), obs=observed), None

        scan(step, jnp.zeros(()), y)

    return PriorPredictive(model, {"y": np.zeros(20)}), NumPyro(model)


def correlation():
    def model(y):
        root = sample("L", dist.LKJCholesky(2, 2.0))
        numpyro.deterministic("Omega", root @ root.T)
        with numpyro.plate("rows", len(y)):
            sample("y", dist.MultivariateNormal(jnp.zeros(2), scale_tril=root), obs=y)

    return PriorPredictive(model, {"y": np.zeros((15, 2))}), NumPyro(model)


MODELS = [scanned_series, correlation]
HELD_OUT = []
