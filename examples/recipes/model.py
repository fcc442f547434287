"""Other libraries' samplers as backends. Each checks mu ~ N(0, 1), sigma ~ LogNormal(0, 0.5)."""

import numpy as np

ROWS = 10


def simulate(rng):
    mu, sigma = rng.normal(), rng.lognormal(0, 0.5)
    return {"mu": mu, "sigma": sigma}, {"y": rng.normal(mu, sigma, ROWS)}


def log_likelihood(mu, log_sigma, y, xp=np):
    z = (y - mu[..., None]) * xp.exp(-log_sigma[..., None])
    return -(z**2).sum(axis=-1) / 2 - len(y) * (log_sigma + np.log(2 * np.pi) / 2)


def log_posterior(position, y, xp=np):
    mu, log_sigma = position[..., 0], position[..., 1]
    return log_likelihood(mu, log_sigma, y, xp) - mu**2 / 2 - 2 * log_sigma**2


def named(positions):
    return {"mu": positions[..., 0], "sigma": np.exp(positions[..., 1])}
