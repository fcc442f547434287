"""Bridge sampling's actual and stated errors. Run with `python -m benchmarks.evidence`."""

from contextlib import suppress

import numpy as np
from scipy import integrate, stats

from sbcray.backends import Stan
from sbcray.backends.evidence.estimator import Estimator
from sbcray.interfaces import prepared

FITS, SEED = 200, 2027
Y = np.random.default_rng(SEED).normal(0.5, 1.5, 50)
DATA = {"y": Y, "few": Y[:8], "k": 2}


def program(parameters, model):
    data = "vector[50] y; vector[8] few; int k;"
    return f"data {{ {data} }} parameters {{ {parameters} }} model {{ {model} }}"


def over_half_normal(log_likelihood):
    def density(scale):
        return np.exp(stats.halfnorm.logpdf(scale, scale=2) + log_likelihood(scale).sum())

    return np.log(integrate.quad(density, 0, 20, epsabs=0)[0])


def of_groups(y):
    return over_half_normal(lambda tau: stats.norm.logpdf(y, 0, np.hypot(1, tau)))


CASES = {
    "A mean, with `~`": (
        program("real mu;", "mu ~ normal(0, 2); y ~ normal(mu, 1);"),
        stats.multivariate_normal(cov=4 + np.eye(50)).logpdf(Y),
    ),
    "A flat chance, with `target +=`": (
        program("real<lower=0, upper=1> p;", "target += binomial_lpmf(k | 10, p);"),
        -np.log(11),
    ),
    "A half-normal scale without its factor of 2": (
        program("real<lower=0> s;", "s ~ normal(0, 2); few ~ normal(0, s);"),
        over_half_normal(lambda scale: stats.norm.logpdf(Y[:8], 0, scale)),
    ),
    "50 groups, non-centred": (
        program(
            "real<lower=0> tau; vector[50] z;",
            "tau ~ normal(0, 2); z ~ std_normal(); y ~ normal(tau * z, 1);",
        ),
        of_groups(Y),
    ),
    "8 groups, centred": (
        program(
            "real<lower=0> tau; vector[8] mu;",
            "tau ~ normal(0, 2); mu ~ normal(0, tau); few ~ normal(mu, 1);",
        ),
        of_groups(Y[:8]),
    ),
}


def rows():
    yield "| Program | Failed fits | Bias | Actual error | Stated error | Within two errors |"
    yield "|---" * 6 + "|"
    for name, (text, exact) in CASES.items():
        estimator, estimates = Estimator(prepared(Stan(text))), []
        for rng in np.random.default_rng(SEED).spawn(FITS):
            with suppress(RuntimeError):
                estimates.append(estimator(DATA, rng).estimate)
        logs, errors = np.transpose(estimates)
        misses = logs - exact
        actual, stated = np.sqrt(np.square([misses, errors]).mean(axis=1))
        yield (
            f"| {name} | {FITS - len(logs)} | {misses.mean():.3f} | {actual:.3f} | {stated:.3f} "
            f"| {np.mean(np.abs(misses) < 2 * errors):.0%} |"
        )


if __name__ == "__main__":
    for row in rows():
        print(row, flush=True)
