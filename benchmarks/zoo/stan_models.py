"""Stan programs, each with a generator that was written separately."""

from pathlib import Path

import numpy as np
from scipy import stats
from scipy.special import ndtr, ndtri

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


def gaussian_process(rng):
    amplitude, sigma = rng.lognormal([0, -1], 0.4)
    length_scale, x = 5 / rng.gamma(6), np.linspace(0, 4, 10)
    kernel = amplitude**2 * np.exp(-0.5 * np.square((x[:, None] - x) / length_scale))
    y = np.linalg.cholesky(kernel + sigma**2 * np.eye(10)) @ rng.normal(size=10)
    truth = {"amplitude": amplitude, "length_scale": length_scale, "sigma": sigma}
    return truth, {"N": 10, "x": x, "y": y}


def item_response(rng):
    ability, difficulty = rng.normal(size=12), rng.normal(size=4)
    discrimination = rng.lognormal(0.3, 0.4, 4)
    person, item = np.divmod(np.arange(48), 4)
    correct = rng.logistic(discrimination[item] * (ability[person] - difficulty[item])) > 0
    truth = {"ability": ability, "discrimination": discrimination, "difficulty": difficulty}
    return truth, {"N": 48, "person": person + 1, "item": item + 1, "correct": correct}


def varying_slopes(rng):
    beta, tau, sigma = rng.normal(size=2), rng.gamma([6, 3], 1 / 8), rng.lognormal(0, 0.2)
    root, z = lkj(rng, 2, 2)[1], rng.normal(size=(2, 6))
    u = (tau[:, None] * root @ z).T
    group, x = np.repeat(np.arange(6), 5), np.tile(np.linspace(-2, 2, 5), 6)
    y = rng.normal(beta[0] + u[group, 0] + (beta[1] + u[group, 1]) * x, sigma)
    truth = {"beta": beta, "tau": tau, "L": root, "z": z, "sigma": sigma, "u": u}
    return truth, {"N": 30, "group": group + 1, "x": x, "y": y}


def overdispersed_counts(rng):
    intercept, beta, phi = rng.normal(1.5, 0.5), rng.normal(0, 0.4, 2), rng.gamma(4)
    X = rng.normal(size=(25, 2))
    y = rng.poisson(rng.gamma(phi, np.exp(intercept + X @ beta) / phi))
    return {"intercept": intercept, "beta": beta, "phi": phi}, {"N": 25, "X": X, "y": y}


def zero_inflated(rng):
    zero, rate = rng.beta(2, 5), rng.gamma(6, 1 / 2)
    y = rng.poisson(rate, 25) * (rng.uniform(size=25) > zero)
    return {"zero": zero, "rate": rate}, {"N": 25, "y": y}


def missing_covariate(rng):
    x_mean, slope = rng.normal(), rng.normal(0.5, 0.5)
    x = rng.normal(x_mean, 1, 20)
    truth = {"x_missing": x[16:], "x_mean": x_mean, "slope": slope}
    return truth, {"x_seen": x[:16], "y": rng.normal(slope * x)}


def schools(rng):
    mu, tau, z = rng.normal(0, 5), abs(rng.normal(0, 5)), rng.normal(size=8)
    theta, se = mu + tau * z, np.linspace(9, 18, 8)
    return {"mu": mu, "tau": tau, "z": z, "theta": theta}, {"y": rng.normal(theta, se), "se": se}


def robust_regression(rng):
    level, slope, sigma = 2.5 * rng.standard_t(3), rng.normal(), rng.exponential()
    nu, x = rng.gamma(2, 10), rng.uniform(2, 6, 25)
    while nu < 1:
        nu = rng.gamma(2, 10)
    intercept = level - slope * x.mean()
    truth = {"level": level, "slope": slope, "sigma": sigma, "nu": nu, "intercept": intercept}
    return truth, {"N": 25, "x": x, "y": intercept + slope * x + sigma * rng.standard_t(nu, 25)}


def pooled_rates(rng):
    centre, concentration = rng.beta(6, 6), rng.gamma(10)
    chance = rng.beta(centre * concentration, (1 - centre) * concentration, 10)
    trials = np.arange(10, 30, 2)
    truth = {"centre": centre, "concentration": concentration, "chance": chance}
    return truth, {"trials": trials, "successes": rng.binomial(trials, chance)}


def covariance(rng):
    mu, Sigma = rng.normal(size=2), stats.invwishart.rvs(7, [[4, 1], [1, 4]], random_state=rng)
    y = mu + rng.normal(size=(12, 2)) @ np.linalg.cholesky(Sigma).T
    return {"mu": mu, "Sigma": Sigma}, {"N": 12, "y": y}


def local_level(rng):
    drift, noise = rng.lognormal([0, -0.5], 0.3)
    level = np.cumsum(rng.normal(0, [2, *[drift] * 11]))
    truth = {"level": level, "drift": drift, "noise": noise}
    return truth, {"T": 12, "y": rng.normal(level, noise)}


def truncated(rng):
    mu, sigma = rng.normal(1, 0.7), rng.gamma(6, 1 / 5)
    y = mu - sigma * ndtri(rng.uniform(size=20) * ndtr(mu / sigma))
    return {"mu": mu, "sigma": sigma}, {"N": 20, "y": y}


_FIRST = (
    correlated_normal, multinomial, ordinal, survival, autoregression, anova, growth, mixture,
)  # fmt: skip
_LATER = (
    gaussian_process, item_response, varying_slopes, overdispersed_counts, zero_inflated,
    missing_covariate, schools, robust_regression, pooled_rates, covariance, local_level, truncated,
)  # fmt: skip
MODELS = [with_program(generator) for generator in _FIRST]
HELD_OUT = [with_program(generator) for generator in _LATER]
