"""All that knows PyMC and Bambi."""

from typing import Any

from sbcray.backends.pymc.backend import Bambi, PyMC
from sbcray.backends.pymc.snapshot import is_model

__all__ = ["Bambi", "PyMC"]


def backend_of(model: Any) -> PyMC | None:
    return PyMC(model) if is_model(model) else None
