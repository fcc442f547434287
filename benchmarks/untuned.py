"""Three models that no default was chosen on, each as a simulator and a Stan program."""

from pathlib import Path

import numpy as np

STAN = Path(__file__).parent / "stan"
SIMULATIONS = 50
POINTS, SITES, ROWS, SLOPES = 30, 1200, 20_000, 5
GRID = np.linspace(0, 6, POINTS)
DESIGN = np.random.default_rng(0).normal(size=(ROWS, SLOPES))


def covariance(length_scale, amplitude, sigma):
    squares = np.square(GRID[:, None] - GRID)
    return amplitude**2 * np.exp(-squares / (2 * length_scale**2)) + sigma**2 * np.eye(POINTS)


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
