"""The lines through a truth, on the unconstrained scale, along which it is ranked."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from sbcray.model import Density
from sbcray.ranking.scalars import scalars_of
from sbcray.records import Quantity
from sbcray.values import Array, Coords

MOST_ELEMENTS = 6
"""A larger array is screened by one random element, its mean and its sd."""

_FIRST_ELEMENT = 2


@dataclass(frozen=True, eq=False)
class Direction:
    """One way to move a parameter, with all others held at the truth.

    Attributes:
        coordinates: The places in a position that it moves, or chooses one among.
        place: Where its value is among its parameter's `targets`.
    """

    quantity: Quantity
    coordinates: Array
    place: int
    discrete: bool = False

    def chosen(self, chance: float) -> "Direction":
        """With its element chosen, if that is left to chance."""
        if self.quantity.kind != "any":
            return self
        index = int(chance * len(self.coordinates))
        own = self.coordinates[index : index + 1]
        return Direction(self.quantity, own, self.place + index, self.discrete)

    def value(self, position: Array) -> float:
        values = position[self.coordinates]
        if self.quantity.kind == "sd":
            return _log_sd(values)
        return float(values.mean() if self.quantity.kind == "mean" else values[0])

    def move(self, positions: Array, offsets: Array) -> None:
        """Change each row of `positions` in place, so that its `value` grows by its offset."""
        if self.quantity.kind == "sd":
            values = positions[0, self.coordinates]
            deviations = values - values.mean()
            positions[:, self.coordinates] += np.expm1(offsets)[:, None] * deviations
        else:
            positions[:, self.coordinates] += offsets[:, None]

    @property
    def log_volume(self) -> int:
        """The log Jacobian of a unit move: scaling the deviations stretches all axes but one."""
        return len(self.coordinates) - 1 if self.quantity.kind == "sd" else 0


def directions_of(density: Density, coords: Coords) -> Iterator[Direction]:
    shapes, coordinates = density.layout
    for name, places in coordinates.items():
        is_discrete = name in density.discrete
        if len(places) > MOST_ELEMENTS:
            any_one = Quantity(name, f"{name}[any]", "any")
            yield Direction(any_one, places, _FIRST_ELEMENT, is_discrete)
            if not is_discrete:
                yield Direction(Quantity(name, f"{name}[mean]", "mean"), places, 0)
                yield Direction(Quantity(name, f"{name}[sd]", "sd"), places, 1)
            continue
        scalars = scalars_of(name, shapes[name], coords)
        are_elements = name not in density.ordered and len(scalars.labels) == len(places)
        for at in range(len(places)):
            if are_elements:
                quantity = Quantity(name, scalars.labels[at], subscripts=scalars.indices[at])
            else:
                quantity = Quantity(name, f"{name}[free {at}]", "free")
            yield Direction(quantity, places[at : at + 1], _FIRST_ELEMENT + at, is_discrete)


def targets(position: Array, coordinates: Mapping[str, Array]) -> dict[str, Array]:
    """For each parameter, the value of any direction: its mean, its log sd, and its elements."""
    found = {name: position[places] for name, places in coordinates.items() if len(places)}
    return {k: np.array([v.mean(), _log_sd(v), *v]) for k, v in found.items()}


def _log_sd(values: Array) -> float:
    return float(np.log(values.std() or np.nan))
