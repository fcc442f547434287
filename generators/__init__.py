"""The built-in generators. Importing one loads no modelling library."""

from sbcray.generators.datasets import Datasets
from sbcray.generators.model_choice import ModelChoice
from sbcray.generators.posterior import Posterior
from sbcray.generators.prior_draws import PriorDraws
from sbcray.generators.prior_predictive import PriorPredictive
from sbcray.generators.rejection import Rejection
from sbcray.generators.stan_simulator import StanSimulator

__all__ = [
    "Datasets",
    "ModelChoice",
    "Posterior",
    "PriorDraws",
    "PriorPredictive",
    "Rejection",
    "StanSimulator",
]
