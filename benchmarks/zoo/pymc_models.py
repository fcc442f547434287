"""PyMC models, with truths from their own priors."""

import numpy as np
import pymc as pm

from sbcray.backends import PyMC
from sbcray.generators import PriorDraws, PriorPredictive

X = np.linspace(-1.5, 1.5, 24)


def covariance():
    with pm.Model() as model:
        sds = pm.LogNormal.dist(0, 0.4)
        root, _, _ = pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=sds)
        pm.MvNormal("y", pm.Normal("mu", shape=2), chol=root, observed=np.zeros((15, 2)))
    return PriorPredictive(model), PyMC(model)


def ordered_logistic():
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        cutpoints = pm.Normal("cutpoints", [-1, 1], 1, transform=ordered, initval=[-1, 1])
        slope = pm.Normal("slope")
        pm.Deterministic("odds_ratio", pm.math.exp(slope))
        pm.OrderedLogistic("y", slope * X, cutpoints, compute_p=False, observed=np.zeros(24, int))
    return PriorDraws(model), PyMC(model)


def missing_responses():
    y = np.where(np.arange(24) % 8 == 3, np.nan, 0)
    with pm.Model() as model:
        mean = pm.Normal("intercept") + pm.Normal("slope") * X
        pm.Normal("y", mean, pm.LogNormal("sigma", 0, 0.4), observed=y)
    return PriorPredictive(model), PyMC(model)


def change_point():
    with pm.Model() as model:
        change, rate = pm.DiscreteUniform("change", 1, 5), pm.Gamma("rate", 8, 2)
        pm.Poisson("y", rate * (1 + 0.5 * (np.arange(6) >= change)), observed=np.zeros(6, int))
    return PriorPredictive(model), PyMC(model)


def censored():
    with pm.Model() as model:
        latent = pm.Normal.dist(pm.Normal("intercept", 0, 0.5) + pm.Normal("slope") * X, 1)
        pm.Censored("y", latent, lower=-0.5, upper=None, observed=np.zeros(24))
    return PriorPredictive(model), PyMC(model)


def zero_sum_shares():
    with pm.Model(coords={"brand": list("abcd")}) as model:
        utility = pm.ZeroSumNormal("utility", dims="brand")
        share = pm.Deterministic("share", pm.math.softmax(utility), dims="brand")
        pm.Deterministic("total", share.sum())
        pm.Multinomial("y", 40, share, observed=np.full(4, 10))
    return PriorPredictive(model), PyMC(model)


def ordered_mixture():
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        centre = pm.Normal("centre", [-2, 2], 0.8, transform=ordered, initval=[-2, 2])
        pm.Deterministic("gap", centre[1] - centre[0])
        pm.NormalMixture("y", pm.Dirichlet("weight", [5, 5]), centre, 1, observed=np.zeros(24))
    return PriorDraws(model), PyMC(model)


MODELS = [covariance, ordered_logistic, missing_responses, change_point]
HELD_OUT = [censored, zero_sum_shares, ordered_mixture]
