"""Log evidences from SciPy, by closed form or quadrature."""

import numpy as np
from scipy import integrate, stats

Y = np.array([0.9, -0.3, 1.7, 0.4, 1.1])
COUNTS = np.array([2, 5, 1, 3, 4])


def log_integral(density, low, high):
    return np.log(integrate.quad(density, low, high, epsabs=0)[0])


def of_mean(prior):
    """Y is normal about a mean that has this prior."""
    return log_integral(lambda mu: prior.pdf(mu) * stats.norm.pdf(Y, mu).prod(), *prior.support())


def of_scale(prior):
    return log_integral(lambda s: prior.pdf(s) * stats.norm.pdf(Y, 0, s).prod(), *prior.support())


def of_covariance(covariance):
    """Y is normal about means that have this covariance."""
    return stats.multivariate_normal(cov=covariance + np.eye(len(Y))).logpdf(Y)


def of_hierarchy(scale_prior, pattern=None):
    """As `of_covariance`, for a multiple of `pattern` whose root has this prior."""
    pattern = np.eye(len(Y)) if pattern is None else pattern

    def density(tau):
        return scale_prior.pdf(tau) * np.exp(of_covariance(tau**2 * pattern))

    return log_integral(density, *scale_prior.support())


def of_ordered_pair(means):
    """The first two of Y are normal about an ordered pair, with unit normal priors."""
    means, pair = np.array(means), Y[:2]
    unordered = stats.norm.logpdf(pair, means, np.sqrt(2)).sum()
    before = stats.norm.logcdf(np.diff(means)[0] / np.sqrt(2))
    after = stats.norm.logcdf(np.diff((means + pair) / 2)[0])
    return unordered + after - before


NORMAL = of_covariance(4 * np.ones((5, 5)))
HALF_NORMAL = of_scale(stats.halfnorm(scale=2))
DIRICHLET = stats.dirichlet_multinomial(np.arange(1, 6), COUNTS.sum()).logpmf(COUNTS)
WALK = np.minimum.outer(np.arange(1, 6), np.arange(1, 6))
