"""A Stan program's log density for one data set."""

import numpy as np

from sbcray.backends.stan.engine import Bound
from sbcray.model import Density
from sbcray.values import Values


class StanDensity(Density):
    def __init__(self, bound: Bound) -> None:
        self._bound, self.parameters = bound, bound.parameters

    def of_point(self, point: Values) -> float | None:
        try:
            position = self._bound.position({k: np.asarray(v, float) for k, v in point.items()})
        except ValueError:  # a constraint is broken
            return -np.inf
        return self._bound.density(position)
