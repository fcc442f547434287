"""Bambi formulas, with truths from their own priors."""

import bambi as bmb
import numpy as np
import pandas as pd

from sbcray.backends import Bambi
from sbcray.generators import PriorDraws, PriorPredictive

DESIGN = pd.DataFrame({"subject": np.repeat(list("abcdef"), 5), "x": np.tile(np.arange(5) / 2, 6)})
NORMAL = bmb.Prior("Normal", mu=0, sigma=1)
SPREAD = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("Gamma", alpha=4, beta=8))


def mixed_logistic():
    priors = {"Intercept": NORMAL, "x": NORMAL, "1|subject": SPREAD}
    model = bmb.Model("y ~ x + (1|subject)", DESIGN.assign(y=0), "bernoulli", priors)
    return PriorPredictive(model), Bambi(model)


def cumulative():
    rating = pd.Categorical(np.arange(30) % 3 + 1, ordered=True)
    model = bmb.Model("rating ~ x", DESIGN.assign(rating=rating), "cumulative")
    return PriorDraws(model), Bambi(model)


def counts_by_condition():
    design = DESIGN.assign(y=1, condition=np.tile(["low", "middle", "high"], 10))
    slope = bmb.Prior("Normal", mu=0, sigma=0.4)
    priors = {"Intercept": NORMAL, "x": slope, "condition": slope}
    model = bmb.Model("y ~ x + condition", design, "poisson", priors)
    return PriorPredictive(model), Bambi(model)


MODELS = [mixed_logistic, cumulative]
HELD_OUT = [counts_by_condition]
