"""What Stan's own error messages mean. Both engines have them from Stan's math library."""

import re

import numpy as np

from sbcray.backends.stan.data import TOO_LARGE
from sbcray.values import Array

_CONSTRAINT = re.compile(r"_free\b|factor_cov_matrix")
_VARIATE = re.compile(r"(?:Random variable|parameter)\S* is (-?\d[\d.e+-]*), but must be")
_COUNT = re.compile(r"(poisson|neg_binomial)\w*_rng: .* but must be less than")


def explained(message: str) -> str:
    if not _COUNT.search(message):
        return message
    return f"A simulated count is too large for a Stan integer ({message}). {TOO_LARGE}"


def density_after(message: str) -> float | None:
    """Minus infinity if this error proves a point to be outside the support, and otherwise None.

    A broken constraint does, and so does a variate or argument that its distribution clearly does
    not allow. A solver that gives up does not, nor does a value that may be off by rounding.
    """
    variate = _VARIATE.search(message)
    clearly_outside = variate and not np.isclose(float(variate[1]), [0, 1], atol=1e-4).any()
    return -np.inf if clearly_outside or _CONSTRAINT.search(message) else None


def density_from(lp: float, gradient: Array) -> float | None:
    """None after an overflow, which spoils the gradient too. The edge of a support does not."""
    outside = lp == -np.inf and np.isfinite(gradient).all()
    return float(lp) if outside or np.isfinite(lp) else None
