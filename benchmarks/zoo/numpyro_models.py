"""NumPyro models, with truths from their own priors."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import sample
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import LocScaleReparam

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


def categories():
    def model(y):
        share = sample("share", dist.Dirichlet(jnp.array([2.0, 1, 3])))
        numpyro.deterministic("total", share.sum())
        with numpyro.plate("rows", len(y)):
            sample("y", dist.Categorical(share), obs=y)

    return PriorPredictive(model, {"y": np.zeros(20, int)}), NumPyro(model)


def reparameterised_groups():
    def centred(group, y):
        mu, tau = sample("mu", dist.Normal()), sample("tau", dist.Gamma(4, 8))
        with numpyro.plate("groups", len(np.unique(group))):
            effect = sample("effect", dist.Normal(mu, tau))
        sample("y", dist.Normal(effect[group]), obs=y)

    model = numpyro.handlers.reparam(centred, {"effect": LocScaleReparam(0)})
    return PriorPredictive(model, {"group": np.arange(15) % 5, "y": np.zeros(15)}), NumPyro(model)


MODELS = [scanned_series, correlation]
HELD_OUT = [categories, reparameterised_groups]
