"""Where each parameter of a Stan program stands in a position."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from sbcray.model import Layout

# For each type that has fewer unconstrained coordinates than elements, their number from its sizes.
_FREE: dict[str, Callable[..., int]] = {
    "simplex": lambda n: n - 1,
    "sum_to_zero_vector": lambda n: n - 1,
    "sum_to_zero_matrix": lambda m, n: (m - 1) * (n - 1),
    "corr_matrix": lambda n, _: n * (n - 1) // 2,
    "cholesky_factor_corr": lambda n, _: n * (n - 1) // 2,
    "cov_matrix": lambda n, _: n * (n + 1) // 2,
    "cholesky_factor_cov": lambda m, n: n * (n + 1) // 2 + (m - n) * n,
}


@lru_cache(maxsize=16)
def layout_of(kinds: tuple[tuple[str, str, int], ...], scalar_names: tuple[str, ...]) -> Layout:
    """From each parameter's name, type and number of array axes, and labels such as ``L[2,1]``."""
    last = {label.partition("[")[0]: label.partition("[")[2][:-1] for label in scalar_names}
    shapes, coordinates, start = {}, {}, 0
    for name, kind, array_axes in kinds:
        if name not in last:  # an array of size 0
            continue
        shape = shapes[name] = tuple(int(size) for size in last[name].split(",") if size)
        outer, inner = shape[:array_axes], shape[array_axes:]
        count = math.prod(outer) * (_FREE[kind](*inner) if kind in _FREE else math.prod(inner))
        places = np.arange(start, start + count)
        if kind == "matrix":  # whose columns come first
            places = places.reshape(*outer, *inner[::-1]).swapaxes(-1, -2).ravel()
        coordinates[name], start = places, start + count
    return Layout(shapes, coordinates)
