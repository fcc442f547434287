"""A PyMC model's log density for one data set."""

from sbcray.backends.pymc.data import DataSlots
from sbcray.backends.pymc.space import Space
from sbcray.model import Density
from sbcray.values import Values


class PyMCDensity(Density):
    """All densities of a model share its slots, so each puts its own data there before use."""

    def __init__(self, slots: DataSlots, space: Space, data: Values) -> None:
        self._slots, self._space, self._data = slots, space, data
        self.parameters = [variable.name for variable in space.model.free_RVs]

    def of_point(self, point: Values) -> float | None:
        self._slots.set(self._data)
        return self._space.density_of_parameters(point)
