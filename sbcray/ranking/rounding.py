"""Telling differences that mean something from those that rounding made.

A truth and its draws often come by different arithmetic, and in different precisions. Left alone,
that would put a truth which equals its draws always above them, or always in their middle.
"""

import math
from typing import Any

import numpy as np

from sbcray.values import Array

DOUBLE = float(np.finfo(np.float64).eps)
_NARROW_TYPES = {float(np.finfo(kind).eps): kind for kind in (np.float32, np.float16)}
_SINGLE = float(np.finfo(np.float32).eps)


def epsilon_of(*values: Any) -> float:
    """The machine epsilon of the coarsest of these values."""
    return max((_epsilon(np.asarray(value)) for value in values), default=DOUBLE)


def _epsilon(array: Array) -> float:
    if array.dtype.kind != "f" or not array.size:
        return DOUBLE
    if array.itemsize < 8:
        return float(np.finfo(array.dtype).eps)
    # A float32 that was widened has only 24 bits. One look rules that out for real doubles.
    fraction, _ = math.frexp(array.item(0))
    if fraction * 2**24 % 1 > 0:
        return DOUBLE
    with np.errstate(all="ignore"):
        widened = (array == array.astype(np.float32)).all()
        has_digits = (array % 2**-8 > 0).any()  # 1 and 0.5 are exact in every precision
    return _SINGLE if widened and has_digits else DOUBLE


def tolerance(epsilon: Array) -> Array:
    """The relative error that a computation may gather: 1e-13 in float64, 2e-6 in float32."""
    return np.asarray(epsilon ** (5 / 6))


def narrowed(values: Array, epsilon: float) -> Array:
    """Floats rounded to the precision that has this epsilon, in the dtype that they had."""
    if epsilon not in _NARROW_TYPES or values.dtype.kind != "f":
        return values
    with np.errstate(over="ignore"):
        return values.astype(_NARROW_TYPES[epsilon]).astype(values.dtype)


def comparable(values: Array, epsilon: Array) -> Array:
    """Each row in its own precision, with 0 for what is left of a sum that should be 0."""
    values = values.copy()
    for narrow in _NARROW_TYPES:
        if (rows := epsilon == narrow).any():
            values[rows] = narrowed(values[rows], narrow)
    # Cancellation leaves only a few significant bits, where a real small number has them all.
    row, column = np.nonzero(np.abs(values) < np.sqrt(epsilon)[:, None])
    mantissa = np.frexp(values[row, column])[0]
    bits = (-0.4 * np.log2(epsilon[row])).astype(int)
    cancelled = np.ldexp(mantissa, bits) % 1 == 0
    values[row[cancelled], column[cancelled]] = 0
    return values


def with_exact_constants(truth: Array, draws: Array, epsilon: Array) -> Array:
    """Draws shaped ``(scalar, ...)``, in which a scalar that only rounding moves stands still.

    It stands at its truth, if that is within rounding too.
    """
    flat = draws.reshape(len(draws), -1)
    low, high = flat.min(axis=1), flat.max(axis=1)
    size, relative = np.maximum(-low, high), tolerance(epsilon)
    with np.errstate(invalid="ignore"):
        suspects = (high - low <= relative * size) | (size < np.sqrt(epsilon))
    rows = np.flatnonzero(suspects & np.isfinite(size))
    if not len(rows):
        return draws

    pooled = comparable(np.column_stack([flat[rows], truth[rows]]), epsilon[rows])
    # A product of matrices leaves all the bits of its rounding error, on both sides of 0.
    about_zero = (truth == 0) & (low < 0) & (high > 0) & (size < relative)
    pooled[about_zero[rows]] = 0
    allowed = relative[rows] * np.abs(pooled[:, 0])
    constant = np.ptp(pooled[:, :-1], axis=1) <= allowed
    at_truth = np.ptp(pooled, axis=1) <= allowed
    value = np.where(at_truth, truth[rows], flat[rows, 0])
    flat = flat.copy()
    flat[rows[constant]] = value[constant, None]
    return flat.reshape(draws.shape)
