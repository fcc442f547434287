"""The models that are timed, for each library. Each is written to be as fast as is usual there."""

import numpy as np

from benchmarks import untuned
from examples import simulators


def realistic(rng):
    while not simulators.overdispersed((simulation := simulators.full(rng))[1]["y"]):
        pass
    return simulation


STAN = {  # the simulator, the program and the number of simulations
    "logistic": (simulators.logistic, simulators.STAN / "logistic.stan", 1000),
    "mixture": (realistic, simulators.STAN / "full.stan", 200),
    "hierarchical": (simulators.hierarchical, simulators.STAN / "hierarchical.stan", 200),
}
UNTUNED = {
    name: (simulator, untuned.STAN / f"{name}.stan", untuned.SIMULATIONS)
    for name, simulator in untuned.MODELS.items()
}
WORKFLOW = {  # the workflow's other steps, with their numbers of fits
    "ordered": (simulators.ordered_mixture, simulators.STAN / "mixture.stan", 110 + 10 + 1),
    "full": (simulators.full, simulators.STAN / "full.stan", 200),
}
TWO_PRIORS = simulators.logistic, simulators.STAN / "logistic_two_priors.stan", 83
"""With about the number of simulations at which gamma has 80% power, from the scorecard."""

ALL = STAN | UNTUNED | WORKFLOW | {"two_priors": TWO_PRIORS}


def zoo():
    """Ten models that no default was chosen on. Only their timings should pay for the import."""
    from benchmarks.zoo.stan_models import HELD_OUT, PROGRAMS

    return {
        f"zoo {model.__name__}": (model()[0], PROGRAMS / f"{model.__name__}.stan", 200)
        for model in HELD_OUT[:10]
    }


def named(workload):
    return ALL.get(workload) or zoo()[workload]


# Models that simulate themselves have fixed covariates.
LOGISTIC = simulators.logistic(np.random.default_rng(0))[1]
HIERARCHICAL = simulators.hierarchical(np.random.default_rng(0))[1]


def pymc_logistic():
    import pymc as pm

    with pm.Model() as model:
        beta = pm.Normal("beta", 0, [2, 1, 1])
        pm.Bernoulli("y", logit_p=LOGISTIC["X"] @ beta, observed=LOGISTIC["y"])
    return model


def pymc_hierarchical():
    import pymc as pm

    with pm.Model() as model:
        a, b, z = pm.Normal("a"), pm.Normal("b"), pm.Normal("z", shape=HIERARCHICAL["J"])
        tau, sigma = pm.HalfNormal("tau"), pm.LogNormal("sigma", 0, 0.3)
        mean = a + tau * z[HIERARCHICAL["group"] - 1] + b * HIERARCHICAL["x"]
        pm.Normal("y", mean, sigma, observed=HIERARCHICAL["y"])
    return model


def bambi_logistic():
    import bambi as bmb
    import pandas as pd

    design = pd.DataFrame({"u": LOGISTIC["X"][:, 1], "v": LOGISTIC["X"][:, 2], "y": LOGISTIC["y"]})
    priors = {
        name: bmb.Prior("Normal", mu=0, sigma=sd) for name, sd in (("Intercept", 2), ("common", 1))
    }
    return bmb.Model("y ~ u + v", design, "bernoulli", priors)


def numpyro_logistic(X, y=None):
    import numpyro
    import numpyro.distributions as dist

    beta = numpyro.sample("beta", dist.Normal(0, np.array([2.0, 1.0, 1.0])))
    with numpyro.plate("rows", len(X)):
        numpyro.sample("y", dist.Bernoulli(logits=X @ beta), obs=y)
