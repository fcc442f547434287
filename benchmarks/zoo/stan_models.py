"""Stan programs, each with a generator that was written separately."""

from pathlib import Path

import numpy as np
from scipy import stats
from scipy.special import expit

from sbcray.backends import Stan

PROGRAMS = Path(__file__).parent / "stan"


def with_program(generator):
    """The generator beside the program of its name."""

    def model():
        return generator, Stan(PROGRAMS / f"{generator.__name__}.stan")

    model.__name__ = generator.__name__
    return model


def lkj(rng, size, eta):
    """A correlation matrix by the onion method, with an exact diagonal, and its Cholesky factor."""
    root = np.eye(size)
    for row in range(1, size):
        square = rng.beta(row / 2, eta + (size - 1 - row) / 2)
        direction = rng.normal(size=row)
        root[row, :row] = np.sqrt(square) * direction / np.linalg.norm(direction)
        root[row, row] = np.sqrt(1 - square)
    correlation = root @ root.T
    np.fill_diagonal(correlation, 1)
    return correlation, root


def correlated_normal(rng):
    mu, sigma = rng.normal(0, 2, 3), rng.lognormal(0, 0.4, 3)
    correlation, root = lkj(rng, 3, 2)
    y = mu + sigma * (rng.normal(size=(15, 3)) @ root.T)
    return {"mu": mu, "sigma": sigma, "L": root, "Omega": correlation}, {"N": 15, "y": y}


def multinomial(rng):
    """The truth is in float32, as a generator written with JAX or PyTorch gives it."""
    share = rng.dirichlet([1, 2, 3, 2, 1])
    return {"share": np.float32(share), "total": 1}, {"counts": rng.multinomial(30, share)}


def ordinal(rng):
    slope, cutpoints, x = rng.normal(), np.sort(rng.normal(0, 1.5, 3)), rng.normal(size=30)
    rating = 1 + np.searchsorted(cutpoints, rng.logistic(slope * x))
    return {"slope": slope, "cutpoints": cutpoints}, {"N": 30, "x": x, "rating": rating}


def survival(rng):
    intercept, effect, shape = rng.normal(0, 0.5), rng.normal(0, 0.5), rng.gamma(8, 1 / 5)
    treated = np.arange(30) % 2
    event = np.exp(intercept + effect * treated) * rng.weibull(shape, 30)
    data = {"N": 30, "treated": treated, "time": np.minimum(event, 1.5), "censored": event > 1.5}
    return {"intercept": intercept, "effect": effect, "shape": shape}, data


def autoregression(rng):
    mu, sigma = rng.normal(1, 1), rng.lognormal(0, 0.4)
    phi = stats.truncnorm.rvs(-1.3 / 0.3, 0.7 / 0.3, 0.3, 0.3, random_state=rng)
    y = [rng.normal(mu, sigma / np.sqrt(1 - phi**2))]
    while len(y) < 40:
        y.append(rng.normal(mu + phi * (y[-1] - mu), sigma))
    return {"mu": mu, "phi": phi, "sigma": sigma}, {"T": 40, "y": y}


def anova(rng):
    grand_mean, effect, sigma = rng.normal(0, 2), rng.normal(size=5), rng.gamma(4, 1 / 4)
    effect, group = effect - effect.mean(), np.arange(25) % 5
    truth = {"grand_mean": grand_mean, "effect": effect, "sigma": sigma, "total": 0}
    y = rng.normal(grand_mean + effect[group], sigma)
    return truth, {"N": 25, "group": group + 1, "y": y}


def growth(rng):
    """The program solves an ODE, and this is its solution in closed form."""
    rate, capacity, sigma = rng.lognormal([0, 2.5, -1.5], 0.3)
    times = np.arange(1, 7)
    size = capacity / (1 + (capacity - 1) * np.exp(-rate * times))
    data = {"T": 6, "times": times, "y": rng.lognormal(np.log(size), sigma)}
    return {"rate": rate, "capacity": capacity, "sigma": sigma}, data


def mixture(rng):
    centre, weight = rng.normal([-2, 2], 0.7), rng.beta(4, 4)
    while centre[0] > centre[1]:
        centre = rng.normal([-2, 2], 0.7)
    y = rng.normal(np.where(rng.uniform(size=25) < weight, *centre))
    return {"centre": centre, "weight": weight}, {"N": 25, "y": y}


_GENERATORS = (
    correlated_normal, multinomial, ordinal, survival, autoregression, anova, growth, mixture,
)  # fmt: skip
MODELS = [with_program(generator) for generator in _GENERATORS]
HELD_OUT = []
