"""The built-in backends. Importing one loads no modelling library."""

from sbcray.backends.evidence.backend import BayesFactor
from sbcray.backends.libraries import backend_of as backend_of
from sbcray.backends.mcmc import MCMC
from sbcray.backends.numpyro import NumPyro
from sbcray.backends.pymc import Bambi, PyMC
from sbcray.backends.stan import CmdStan, Stan

__all__ = ["MCMC", "Bambi", "BayesFactor", "CmdStan", "NumPyro", "PyMC", "Stan"]
