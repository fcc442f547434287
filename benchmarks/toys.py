"""Models whose posteriors have closed forms, right and wrong. The tests use them too."""

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit, gammaln

import sbcray

DRAWS = 200


def normal(rng):
    mu = rng.normal()
    return {"mu": mu}, {"y": rng.normal(mu, 1, 10)}


def posterior(y, prior_sd=1.0):
    """The mean and sd of mu, given y ~ N(mu, 1)."""
    precision = len(y) + prior_sd**-2
    return y.sum() / precision, precision**-0.5


def exact(data, rng):
    return {"mu": rng.normal(*posterior(data["y"]), DRAWS)}


def prior_only(data, rng):
    return {"mu": rng.normal(size=DRAWS)}


def first_six(data, rng):
    return {"mu": rng.normal(*posterior(data["y"][:6]), DRAWS)}


def distorted(shift=0.0, scale=1.0, share=1.0):
    """A `share` of the fits is shifted by `shift` sd, and has its sd multiplied by `scale`."""

    def fit(data, rng):
        mean, sd = posterior(data["y"])
        if rng.uniform() < share:
            mean, sd = mean + shift * sd, sd * scale
        return {"mu": rng.normal(mean, sd, DRAWS)}

    return fit


def ar1(rng, shape, ess):
    """Stationary standard normal chains along the last axis, with `ess` over the last two."""
    total = shape[-2] * shape[-1]
    rho = (total - ess) / (total + ess)
    noise = rng.normal(size=shape)
    noise[..., 1:] *= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], noise)


def chains(ess, shape=(2, 1000)):
    """A right sampler whose draws are autocorrelated."""

    def fit(data, rng):
        mean, sd = posterior(data["y"])
        return sbcray.Fit({"mu": mean + sd * ar1(rng, shape, ess)})

    return fit


def normal_log_lik(mu, y):
    return -0.5 * np.square(y - np.asarray(mu)[..., None]).sum(axis=-1)


def wide_normal(rng):
    mu = rng.normal(0, 2)
    return {"mu": mu}, {"y": rng.normal(mu, 1, 10)}


def wide_exact(data, rng):
    return {"mu": rng.normal(*posterior(data["y"], prior_sd=2), DRAWS)}


def large_truths(rng):
    """Bug: simulations are chosen by their truth."""
    while (simulation := wide_normal(rng))[0]["mu"] <= 3:
        pass
    return simulation


COVARIANCE = np.array([[1, 0.8], [0.8, 1]])
_ROOT, _PRECISION = np.linalg.cholesky(COVARIANCE), np.linalg.inv(COVARIANCE)


def bivariate(rng):
    mu = _ROOT @ rng.normal(size=2)
    return {"mu": mu}, {"y": mu + rng.normal(size=(3, 2)) @ _ROOT.T}


def right_marginals(data, rng):
    """Bug: the posterior has covariance S / 4, but its elements are drawn independently."""
    return {"mu": rng.normal(data["y"].sum(axis=0) / 4, 0.5, (DRAWS, 2))}


def bivariate_log_lik(mu, y):
    errors = y - mu[..., None, :]
    return -0.5 * np.einsum("...ni,ij,...nj->...", errors, _PRECISION, errors)


def switch(rng):
    z = rng.binomial(1, 0.5)
    return {"z": z}, {"y": rng.normal(3 * z, 1, 10)}


def switch_exact(data, rng):
    return {"z": rng.binomial(1, expit((3 * data["y"] - 4.5).sum()), DRAWS)}


def poisson(rng):
    rate = rng.gamma(15, 1 / 5)
    return {"rate": rate}, {"N": 100, "y": rng.poisson(rate, 100)}


def importance(prior_sd=1.0, count=1000):
    """Exact weights on draws from a normal about 0. They are as uneven as that is wide."""

    def fit(data, rng):
        mean, sd = posterior(data["y"])
        mu = rng.normal(0, prior_sd, count)
        logs = (mu / prior_sd) ** 2 / 2 - ((mu - mean) / sd) ** 2 / 2
        return sbcray.Fit.of_independent({"mu": mu}, weights=np.exp(logs - logs.max()))

    return fit


def evenly_weighted(data, rng):
    return sbcray.Fit.of_independent(exact(data, rng), weights=np.full(DRAWS, 0.3))


def counts(rng):
    """25 counts from Poisson(3) if the model is 0, or from a negative binomial of size 5."""
    model = rng.integers(2)
    return {"model": model}, {"y": rng.poisson(rng.gamma(5, 3 / 5, 25) if model else 3, 25)}


def bayes_factor(change=lambda log_factor, rng: log_factor):
    def fit(data, rng):
        y = data["y"]
        negative_binomial = gammaln(y + 5) - gammaln(5) + 5 * np.log(5 / 8) + y * np.log(3 / 8)
        log_factor = (negative_binomial - (y * np.log(3) - 3)).sum()
        return sbcray.Fit.of_probabilities({"model": expit(change(log_factor, rng))})

    return fit


HALVED = bayes_factor(lambda log_factor, rng: log_factor - np.log(2))
ALWAYS_ONE = bayes_factor(lambda log_factor, rng: 0.0)
NOISY = bayes_factor(lambda log_factor, rng: log_factor + rng.normal(0, 2))
PRIOR_OF_THREE = np.array([0.7, 0.25, 0.05])


def three_models(rng):
    model = rng.choice(3, p=PRIOR_OF_THREE)
    return {"model": model}, {"y": rng.normal(1.5 * model)}


def three_exact(data, rng):
    chances = PRIOR_OF_THREE * np.exp(-((data["y"] - 1.5 * np.arange(3)) ** 2) / 2)
    return sbcray.Fit.of_probabilities({"model": chances / chances.sum()})
