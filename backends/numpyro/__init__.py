"""All that knows NumPyro."""

from typing import Any

from sbcray.backends.numpyro.backend import NumPyro

__all__ = ["NumPyro"]


def backend_of(model: Any) -> NumPyro | None:
    return NumPyro(model) if callable(model) and not isinstance(model, type) else None
