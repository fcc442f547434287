"""Three models that no default was chosen on, each as a simulator and for every backend."""

from pathlib import Path

import numpy as np

STAN = Path(__file__).parent / "stan"
SIMULATIONS = 50
POINTS, SITES, ROWS, SLOPES = 30, 1200, 20_000, 5
GRID = np.linspace(0, 6, POINTS)
DESIGN = np.random.default_rng(0).normal(size=(ROWS, SLOPES))


def covariance(length_scale, amplitude, sigma, exp=np.exp):
    squares = np.square(GRID[:, None] - GRID)
    return amplitude**2 * exp(-squares / (2 * length_scale**2)) + sigma**2 * np.eye(POINTS)


def gaussian_process(rng):
    values = rng.lognormal([0, 0, -1], 0.5)
    y = np.linalg.cholesky(covariance(*values)) @ rng.normal(size=POINTS)
    truth = dict(zip(("length_scale", "amplitude", "sigma"), values, strict=True))
    return truth, {"N": POINTS, "x": GRID, "y": y}


def many_rates(rng):
    mu, tau, z = rng.normal(0.5, 0.5), rng.lognormal(-1, 0.3), rng.normal(size=SITES)
    return {"mu": mu, "tau": tau, "z": z}, {"J": SITES, "y": rng.poisson(np.exp(mu + tau * z))}


def many_rows(rng):
    alpha, beta, sigma = rng.normal(), rng.normal(size=SLOPES), rng.lognormal(0, 0.5)
    data = {"N": ROWS, "K": SLOPES, "X": DESIGN, "y": rng.normal(alpha + DESIGN @ beta, sigma)}
    return {"alpha": alpha, "beta": beta, "sigma": sigma}, data


MODELS = {model.__name__: model for model in (gaussian_process, many_rates, many_rows)}


def pymc_model(name):
    import pymc as pm

    with pm.Model() as model:
        if name == "gaussian_process":
            scales = pm.LogNormal("length_scale", 0, 0.5), pm.LogNormal("amplitude", 0, 0.5)
            matrix = covariance(*scales, pm.LogNormal("sigma", -1, 0.5), pm.math.exp)
            pm.MvNormal("y", np.zeros(POINTS), matrix, observed=np.zeros(POINTS))
        elif name == "many_rates":
            mu, tau = pm.Normal("mu", 0.5, 0.5), pm.LogNormal("tau", -1, 0.3)
            rate = pm.math.exp(mu + tau * pm.Normal("z", shape=SITES))
            pm.Poisson("y", rate, observed=np.zeros(SITES, dtype=int))
        else:
            mean = pm.Normal("alpha") + DESIGN @ pm.Normal("beta", shape=SLOPES)
            pm.Normal("y", mean, pm.LogNormal("sigma", 0, 0.5), observed=np.zeros(ROWS))
    return model


def numpyro_model(name):
    import jax.numpy as jnp
    import numpyro.distributions as dist
    from numpyro import sample

    def model(y):
        if name == "gaussian_process":
            scales = [sample(k, dist.LogNormal(0, 0.5)) for k in ("length_scale", "amplitude")]
            matrix = covariance(*scales, sample("sigma", dist.LogNormal(-1, 0.5)), jnp.exp)
            sample("y", dist.MultivariateNormal(np.zeros(POINTS), matrix), obs=y)
        elif name == "many_rates":
            mu, tau = sample("mu", dist.Normal(0.5, 0.5)), sample("tau", dist.LogNormal(-1, 0.3))
            z = sample("z", dist.Normal(np.zeros(SITES)))
            sample("y", dist.Poisson(jnp.exp(mu + tau * z)), obs=y)
        else:
            alpha = sample("alpha", dist.Normal())
            mean = alpha + DESIGN @ sample("beta", dist.Normal(np.zeros(SLOPES)))
            sample("y", dist.Normal(mean, sample("sigma", dist.LogNormal(0, 0.5))), obs=y)

    return model
