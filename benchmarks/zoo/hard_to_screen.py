"""Right models that a careless screen would fail."""

import numpy as np

from sbcray.backends import Stan
from sbcray.generators import Posterior, PriorDraws, Rejection

NORMAL = """
    data { int N; vector[N] y; }
    parameters { real mu; }
    model { mu ~ normal(0, 1); y ~ normal(mu, 1); }
"""


def normal(rng):
    mu = rng.normal()
    return {"mu": mu}, {"N": 5, "y": rng.normal(mu, 1, 5)}


def heavy_tails():
    def generator(rng):
        mu, scale = rng.standard_cauchy(), abs(rng.standard_cauchy())
        return {"mu": mu, "scale": scale}, {"y": mu + scale * rng.standard_cauchy(2)}

    return generator, Stan("""
        data { vector[2] y; }
        parameters { real mu; real<lower=0> scale; }
        model { mu ~ cauchy(0, 1); scale ~ cauchy(0, 1); y ~ cauchy(mu, scale); }
    """)


def several_modes():
    def generator(rng):
        mu = rng.normal(0, 2)
        return {"mu": mu}, {"y": rng.normal([mu**2, np.sin(3 * mu)], 0.5)}

    return generator, Stan("""
        data { vector[2] y; }
        parameters { real mu; }
        model { mu ~ normal(0, 2); y ~ normal([square(mu), sin(3 * mu)], 0.5); }
    """)


def funnel():
    def generator(rng):
        log_scale = rng.normal(0, 1.5)
        x = rng.normal(0, np.exp(log_scale), 9)
        return {"log_scale": log_scale, "x": x}, {"y": rng.normal(x, 5)}

    return generator, Stan("""
        data { vector[9] y; }
        parameters { real log_scale; vector[9] x; }
        model { log_scale ~ normal(0, 1.5); x ~ normal(0, exp(log_scale)); y ~ normal(x, 5); }
    """)


def hard_edges():
    def generator(rng):
        top = rng.uniform(1, 5)
        return {"top": top}, {"y": rng.uniform(0, top, 4)}

    return generator, Stan("""
        data { vector[4] y; }
        parameters { real top; }
        model { top ~ uniform(1, 5); y ~ uniform(0, top); }
    """)


def with_reject():
    def generator(rng):
        while np.square(x := rng.normal(size=2)).sum() > 2:
            pass
        return {"x": x}, {"y": rng.normal(x.sum())}

    return generator, Stan("""
        data { real y; }
        parameters { vector[2] x; }
        model { if (dot_self(x) > 2) reject("too far"); x ~ std_normal(); y ~ normal(sum(x), 1); }
    """)


def rejection():
    return Rejection(normal, lambda y: y.mean() > 0.5), Stan(NORMAL)


def prior_that_reads_the_response():
    """The bound is the likelihood's own edge, so it changes no posterior."""

    def generator(rng):
        onset = rng.normal()
        return {"onset": onset}, {"y": onset + rng.exponential(size=4)}

    return generator, Stan("""
        data { vector[4] y; }
        parameters { real<upper=min(y)> onset; }
        model { onset ~ normal(0, 1); y - onset ~ exponential(1); }
    """)


def constant_in_the_likelihood():
    def generator(rng):
        sigma = rng.lognormal(0, 0.5)
        return {"sigma": sigma}, {"N": 5, "y": rng.normal(0, sigma, 5)}

    return generator, Stan("""
        data { int N; vector[N] y; }
        parameters { real<lower=0> sigma; }
        model {
          sigma ~ lognormal(0, 0.5);
          target += -N * log(sigma);
          target += -0.5 * dot_self(y / sigma);
        }
    """)


def truths_on_their_bounds():
    def generator(rng):
        chance = rng.beta(0.05, 0.05)
        return {"chance": chance}, {"y": rng.binomial(5, chance)}

    return generator, Stan("""
        data { int y; }
        parameters { real<lower=0, upper=1> chance; }
        model { chance ~ beta(0.05, 0.05); y ~ binomial(5, chance); }
    """)


def five_more(draw, _, rng):
    return {"N": 5, "y": rng.normal(draw["mu"], 1, 5)}


def truths_from_mcmc():
    return PriorDraws(NORMAL, five_more, data={"N": 0, "y": []}), Stan(NORMAL)


def posterior():
    return Posterior(Stan(NORMAL), {"N": 3, "y": [2.0, 3.0, 2.5]}, five_more), Stan(NORMAL)


def discards_by_itself():
    """The prior alone cannot tell this from a wrong prior, so it is inconclusive."""

    def generator(rng):
        while (simulation := normal(rng))[1]["y"].mean() < 0.5:
            pass
        return simulation

    return generator, Stan(NORMAL)


MODELS = [
    heavy_tails, several_modes, funnel, hard_edges, with_reject, rejection,
    prior_that_reads_the_response, constant_in_the_likelihood, truths_on_their_bounds,
    truths_from_mcmc, posterior, discards_by_itself,
]  # fmt: skip
