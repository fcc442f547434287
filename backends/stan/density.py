"""A Stan program's log density for one data set."""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np

from sbcray.backends.stan.engine import Bound
from sbcray.backends.stan.syntax import Declaration
from sbcray.model import Density, Layout
from sbcray.values import Array, Values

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


class StanDensity(Density):
    """`inside` gives parameters that keep their constraints."""

    def __init__(
        self, bound: Bound, declarations: list[Declaration], inside: Callable[[], Values]
    ) -> None:
        self._bound, self._declarations, self._inside = bound, declarations, inside
        self.parameters = bound.parameters
        self.ordered = [v.name for v in declarations if v.type.name.endswith("ordered")]

    def of_point(self, point: Values) -> float | None:
        try:
            position = self.unconstrained(point)
        except ValueError:  # a constraint is broken
            return -np.inf
        return self._bound.density(position)

    def unconstrained(self, point: Values) -> Array:
        return self._bound.position({name: np.asarray(v, float) for name, v in point.items()})

    def at(self, positions: Array) -> Array:
        return self._bound.densities(positions)

    def inside(self) -> Values:
        return self._inside()

    @cached_property
    def layout(self) -> Layout:
        kinds = tuple((v.name, v.type.name, len(v.type.dimensions)) for v in self._declarations)
        return _layout(kinds, self._bound.scalar_names)


@lru_cache(maxsize=16)
def _layout(kinds: tuple[tuple[str, str, int], ...], scalar_names: tuple[str, ...]) -> Layout:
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
