"""The scorecard's cases: right models, and models with a planted bug."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtr

import sbcray
from benchmarks import blind_spots as blind
from benchmarks import toys
from examples import simulators
from examples.simulators import STAN
from sbcray.backends import CmdStan, Stan
from sbcray.generators import Rejection


@dataclass
class Case:
    generator: object
    backend: object
    derived: dict = field(default_factory=dict)
    right: bool = False
    blames: str | None = None
    """If given, a study counts only when a finding names this quantity."""


def program(data, parameters, model):
    return f"data {{ {data} }}\nparameters {{ {parameters} }}\nmodel {{ {model} }}\n"


VECTOR = "int N; vector[N] y;"
COUNTS = "int N; array[N] int y;"
POISSON = program(COUNTS, "real<lower=0> rate;", "rate ~ gamma(15, 5); y ~ poisson(rate);")
RIGHT_MARGINALS = program(
    "matrix[3, 2] y;", "vector[2] mu;", "for (k in 1:2) mu[k] ~ normal(sum(y[, k]) / 4, 0.5);"
)
WIDE_SLOPES = (STAN / "logistic.stan").read_text().replace("normal(0, 1)", "normal(0, 3)")


def located(prior_sd, n):
    def generator(rng):
        mu = rng.normal(0, prior_sd)
        return {"mu": mu}, {"N": n, "y": rng.normal(mu, 1, n)}

    return generator


def student(rng):
    mu, sigma = rng.normal(), abs(rng.normal())
    y = mu + sigma * np.sqrt(3 / 5) * rng.standard_t(5, 10)
    return {"mu": mu, "sigma": sigma}, {"N": 10, "y": y}


def spread(rng):
    sigma = rng.lognormal()
    return {"sigma": sigma}, {"N": 5, "y": rng.normal(0, sigma, 5)}


def gamma_by_scale(rng):
    rate = rng.gamma(2, 2)
    return {"rate": rate}, {"N": 10, "y": rng.poisson(rate, 10)}


def groups(rng):
    effect, group = rng.normal(size=4), np.arange(20) % 4
    return {"effect": effect}, {"N": 20, "group": group, "y": rng.normal(effect[group])}


def positive(rng):
    mu = rng.normal(1, 0.5)
    y = rng.normal(mu, 1, 1000)
    return {"mu": mu}, {"N": 10, "y": y[y > 0][:10]}


def probit(rng):
    truth, data = simulators.logistic(rng)
    return truth, data | {"y": rng.binomial(1, ndtr(data["X"] @ truth["beta"]))}


def location(prior, likelihood):
    return Stan(program(VECTOR, "real mu;", f"mu ~ {prior}; {likelihood}"))


LOG_LIK = {"log_lik": sbcray.vectorized(toys.normal_log_lik)}
JOINT = {
    "product": sbcray.vectorized(lambda mu: mu[:, 0] * mu[:, 1]),
    "log_lik": sbcray.vectorized(toys.bivariate_log_lik),
}

CASES = {
    "Exact normal posterior": Case(toys.normal, toys.exact, right=True),
    "Data chosen by their mean": Case(
        Rejection(toys.wide_normal, lambda y: y.mean() > 5), toys.wide_exact, right=True
    ),
    "Nearly every draw ties": Case(toys.switch, toys.switch_exact, right=True),
    "Slow chain, ESS 50": Case(toys.normal, toys.chains(50), right=True),
    "Logistic regression, NUTS": Case(
        simulators.logistic, Stan(STAN / "logistic.stan"), right=True
    ),
    "Poisson rate, NUTS": Case(toys.poisson, Stan(POISSON), right=True),
    "Poisson rate, Laplace": Case(toys.poisson, CmdStan(POISSON, "laplace"), right=True),
    "Poisson rate, mean-field ADVI": Case(toys.poisson, CmdStan(POISSON, "meanfield")),
    "Intercept left out, and named": Case(
        simulators.logistic_with_alpha, Stan(STAN / "logistic_no_intercept.stan"), blames="alpha"
    ),
    "Intercept given two priors": Case(
        simulators.logistic, Stan(STAN / "logistic_two_priors.stan")
    ),
    "Slopes' prior three times too wide": Case(simulators.logistic, Stan(WIDE_SLOPES)),
    "Likelihood left out": Case(toys.normal, toys.prior_only),
    "6 of 10 observations used": Case(toys.normal, toys.first_six),
    "The same, with a log-likelihood": Case(toys.normal, toys.first_six, LOG_LIK),
    "Shifted by 0.25 sd": Case(toys.normal, toys.distorted(shift=0.25)),
    "Shifted by 0.5 sd": Case(toys.normal, toys.distorted(shift=0.5)),
    "Sd times 0.7": Case(toys.normal, toys.distorted(scale=0.7)),
    "Sd times 1.4": Case(toys.normal, toys.distorted(scale=1.4)),
    "5% of fits 10 sd off": Case(toys.normal, toys.distorted(shift=10, share=0.05)),
    "Correlation lost, with a product and log-likelihood": Case(
        toys.bivariate, toys.right_marginals, JOINT
    ),
    "Correlation lost, in Stan": Case(toys.bivariate, Stan(RIGHT_MARGINALS)),
    "Simulations chosen by their truth": Case(toys.large_truths, toys.wide_exact),
    "Student noise fitted as normal": Case(
        student,
        Stan(
            program(
                VECTOR,
                "real mu; real<lower=0> sigma;",
                "mu ~ std_normal(); sigma ~ std_normal(); y ~ normal(mu, sigma);",
            )
        ),
    ),
    # These were written before the verdict was first run on any of them.
    "Variance given as the prior's sd": Case(
        located(0.5, 10), location("normal(0, 0.25)", "y ~ normal(mu, 1);")
    ),
    "Likelihood counted twice": Case(
        located(1, 10), location("std_normal()", "y ~ normal(mu, 1); y ~ normal(mu, 1);")
    ),
    "Loop skips the last of 10 rows": Case(
        located(1, 10), location("std_normal()", "y[1:N - 1] ~ normal(mu, 1);")
    ),
    "Truncation forgotten": Case(positive, location("normal(1, 0.5)", "y ~ normal(mu, 1);")),
    "Jacobian forgotten": Case(
        spread,
        Stan(
            program(
                VECTOR, "real<lower=0> sigma;", "log(sigma) ~ std_normal(); y ~ normal(0, sigma);"
            )
        ),
    ),
    "Gamma's scale taken for its rate": Case(
        gamma_by_scale,
        Stan(program(COUNTS, "real<lower=0> rate;", "rate ~ gamma(2, 2); y ~ poisson(rate);")),
    ),
    "Groups counted from 0, then clamped": Case(
        groups,
        Stan(
            program(
                VECTOR + " array[N] int group;",
                "vector[4] effect;",
                "effect ~ std_normal();\n"
                "for (n in 1:N) y[n] ~ normal(effect[max(group[n], 1)], 1);",
            )
        ),
    ),
    "Probit data fitted as logit": Case(probit, Stan(STAN / "logistic.stan")),
    # The learned covariate and the joint tests were built for these.
    "No likelihood, centred covariate": Case(blind.regression, blind.NO_LIKELIHOOD),
    "Slope forgotten": Case(blind.logistic, blind.NO_SLOPE),
    "Data with a NaN ignored": Case(blind.with_a_gap, toys.prior_only),
    "Text data ignored": Case(blind.as_text, toys.prior_only),
    "Correlation of -0.9 lost, in a function": Case(blind.correlated, blind.marginals_alone),
    "One group of 30 ignored": Case(blind.grouped, blind.by_group(ignored=[14])),
    "200 elements shifted by 0.1 sd": Case(blind.many, blind.elementwise(shift=0.1)),
    "Exact Bayes factor": Case(toys.counts, toys.bayes_factor(), right=True),
    "Bayes factor halved": Case(toys.counts, toys.HALVED),
    "Bayes factor always 1": Case(toys.counts, toys.ALWAYS_ONE),
    "Noise of sd 2 on its log": Case(toys.counts, toys.NOISY),
}
