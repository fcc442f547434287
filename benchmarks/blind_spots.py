"""Fits that leave every marginal rank uniform, or nearly so, and are wrong all the same."""

import numpy as np

from benchmarks.toys import DRAWS
from sbcray.backends import Stan

GROUPS, ELEMENTS, CORRELATION = 30, 200, 0.9


def regression(rng):
    """Its covariate is random and centred, so the mean and sd of no item give the slope."""
    slope, x = rng.normal(), rng.normal(size=40)
    x -= x.mean()
    return {"slope": slope}, {"x": x, "y": rng.normal(slope * x)}


NO_LIKELIHOOD = Stan("""data { vector[40] x; vector[40] y; }
    parameters { real slope; }
    model { slope ~ normal(0, 1); }""")


def logistic(rng):
    a, b, x = rng.normal(), rng.normal(), rng.normal(size=40)
    return {"a": a, "b": b}, {"x": x, "y": rng.logistic(a + b * x) > 0}


NO_SLOPE = Stan("""data { vector[40] x; array[40] int y; }
    parameters { real a, b; }
    model { a ~ normal(0, 1); b ~ normal(0, 1); y ~ bernoulli_logit(a); }""")


def with_a_gap(rng):
    mu = rng.normal()
    y = rng.normal(mu, 1, 10)
    y[rng.integers(10)] = np.nan
    return {"mu": mu}, {"y": y}


def as_text(rng):
    mu = rng.normal()
    return {"mu": mu}, {"answer": np.where(rng.normal(mu, 1, 10) > 0, "yes", "no")}


def correlated(rng):
    """Only the sum is observed, with the noise that gives a posterior correlation of -0.9."""
    mu = rng.normal(size=2)
    return {"mu": mu}, {"y": rng.normal(mu.sum(), (1 / CORRELATION - 1) ** 0.5)}


def _posterior_of_sum(y):
    gain = 1 / (1 + 1 / CORRELATION)
    return np.full(2, gain * y), np.eye(2) - gain


def joint_exact(data, rng):
    return {"mu": rng.multivariate_normal(*_posterior_of_sum(data["y"]), DRAWS)}


def marginals_alone(data, rng):
    mean, covariance = _posterior_of_sum(data["y"])
    return {"mu": rng.normal(mean, covariance[0, 0] ** 0.5, (DRAWS, 2))}


def grouped(rng):
    effect, group = rng.normal(size=GROUPS), rng.permutation(5 * GROUPS) % GROUPS
    return {"effect": effect}, {"group": group, "y": rng.normal(effect[group])}


def by_group(ignored=()):
    def fit(data, rng):
        used = ~np.isin(data["group"], ignored)
        precision = 1 + np.bincount(data["group"], used)
        mean = np.bincount(data["group"], used * data["y"]) / precision
        return {"effect": rng.normal(mean, precision**-0.5, (DRAWS, GROUPS))}

    return fit


def many(rng):
    z = rng.normal(size=ELEMENTS)
    return {"z": z}, {"y": rng.normal(z)}


def elementwise(shift=0.0, scale=1.0):
    def fit(data, rng):
        noise = rng.normal(shift, scale, (DRAWS, len(data["y"])))
        return {"z": data["y"] / 2 + 0.5**0.5 * noise}

    return fit
