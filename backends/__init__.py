"""The built-in backends. Importing one loads no modelling library."""

from typing import Any

from sbcray.backends import numpyro, pymc, stan
from sbcray.backends.mcmc import MCMC
from sbcray.backends.numpyro import NumPyro
from sbcray.backends.pymc import Bambi, PyMC
from sbcray.backends.stan import CmdStan, Stan
from sbcray.errors import SBCError

__all__ = ["MCMC", "Bambi", "CmdStan", "NumPyro", "PyMC", "Stan"]

_LIBRARIES = stan, pymc, numpyro  # NumPyro takes any function, so it comes last


def backend_of(model: Any) -> MCMC:
    """The default backend of a model as its user holds it."""
    for library in _LIBRARIES:
        backend: MCMC | None = library.backend_of(model)
        if backend:
            return backend
    raise SBCError(f"A Stan, PyMC, Bambi or NumPyro model is needed, but this is {model!r:.80}.")
