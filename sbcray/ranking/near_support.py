"""Undoing the rounding that puts a truth just outside a model's support.

A truth may be held in float32, or be read from a file with six digits. A posterior draw shows which
constraints each parameter has and on which side its support lies, so no library need be asked.
"""

from collections.abc import Iterator

import numpy as np

from sbcray.values import Array, Values

_ROUNDING = 1e-5  # six digits are off by up to half of this
_STEPS = 1e-300, 2.0**-52, 1e-12, 1e-9, 1e-7, _ROUNDING


def unrounded(truth: Values, draw: Values) -> Iterator[Values]:
    """Points that differ from the truth by no more than rounding, the nearest first."""
    for step in _STEPS:
        for move in (_toward, _by_last_digits):
            point = {}
            for name, value in truth.items():
                inside = np.asarray(draw[name], float)
                with np.errstate(all="ignore"):
                    rounded = np.asarray(value, float)
                    moved = move(rounded, inside, step)
                    point[name] = _with_equalities(moved, inside, _size(rounded))
            yield point


def _toward(value: Array, draw: Array, step: float) -> Array:
    """A share of the way to the draw, which enters any convex support and parts ordered ties."""
    return np.asarray(value + step * (draw - value))


def _by_last_digits(value: Array, draw: Array, step: float) -> Array:
    """A move by the value's own size, for a posterior that is itself within rounding of an edge."""
    if _symmetric(draw):
        shrunk = 1 - step * draw.shape[-1] * (1 - np.eye(draw.shape[-1]))
        return np.asarray(value * shrunk)  # weaker correlations are further from singular
    most = step * _size(value)
    return _toward(value + np.clip(draw - value, -most, most), draw, step)


def _size(value: Array) -> Array:
    """What a value's rounding error is a share of. Six decimals leave a small one fewer digits."""
    return np.asarray(np.maximum(np.abs(value), 0.1 * (value == value.round(6))))


def _with_equalities(value: Array, draw: Array, size: Array) -> Array:
    """The value with each equality of the draw that it nearly has, made exact."""
    if not value.ndim:
        return value
    # Each element of a sum may be rounded, and all in the same direction.
    tolerance = _ROUNDING * max(value.shape[-2:]) * size.max(initial=0)
    for exact, exact_draw in zip(_projections(value), _projections(draw), strict=True):
        if _same(exact_draw, draw) and (np.abs(exact - value) <= tolerance).all():
            return _with_unit_diagonal(exact, draw)
    return value


def _projections(x: Array) -> Iterator[Array]:
    """The nearest value of each kind that an equality defines."""
    if x.ndim > 1:
        centred = x - x.mean(axis=-1, keepdims=True)
        yield centred - centred.mean(axis=-2, keepdims=True)  # rows and columns sum to zero
        yield x / x.sum(axis=-2, keepdims=True)  # columns are simplexes
        yield x - x.mean(axis=-2, keepdims=True)
    yield x / x.sum(axis=-1, keepdims=True)
    yield x - x.mean(axis=-1, keepdims=True)
    yield x / np.linalg.norm(x, axis=-1, keepdims=True)  # also a correlation's Cholesky factor
    if _square(x):
        yield (x + x.mT) / 2


def _with_unit_diagonal(value: Array, draw: Array) -> Array:
    if not _square(value):
        return value
    diagonal = np.eye(value.shape[-1], dtype=bool)
    ones = diagonal & np.isclose(draw, 1, rtol=1e-12) & np.isclose(value, 1, rtol=_ROUNDING)
    return np.where(ones, 1, value)


def _square(x: Array) -> bool:
    return x.ndim > 1 and x.shape[-1] == x.shape[-2] > 1


def _symmetric(x: Array) -> bool:
    return _square(x) and _same(x, x.mT)


def _same(a: Array, b: Array) -> bool:
    return bool((np.abs(a - b) <= 1e-12 * np.abs(b).max(initial=0)).all())
