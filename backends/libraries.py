"""Telling which library a model is from."""

from typing import Any

from sbcray.backends import numpyro, pymc, stan
from sbcray.backends.mcmc import MCMC
from sbcray.errors import SBCError

_LIBRARIES = stan, pymc, numpyro  # NumPyro takes any function, so it comes last


def backend_of(model: Any) -> MCMC:
    """The default backend of a model as its user holds it."""
    for library in _LIBRARIES:
        backend: MCMC | None = library.backend_of(model)
        if backend:
            return backend
    raise SBCError(f"A Stan, PyMC, Bambi or NumPyro model is needed, but this is {model!r:.80}.")
