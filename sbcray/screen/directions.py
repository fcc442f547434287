"""The lines through a truth, on the unconstrained scale, along which it is ranked."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from sbcray.ranking.scalars import scalars_of
from sbcray.values import Array, Coords

MOST_ELEMENTS = 6
"""A larger array is screened by one random element, its mean and its sd."""

_OF_PRIOR = " (prior)"
_FIRST_ELEMENT = 2
_WHOLE_ARRAY = "[any]", "[mean]", "[sd]"


@dataclass(frozen=True, eq=False)
class Direction:
    """One way to move a parameter, with all others held at the truth.

    Attributes:
        coordinates: The places in a position that it moves, or chooses one among.
        place: Where its value is among its parameter's `targets`.
    """

    name: str
    label: str
    kind: Literal["element", "any", "mean", "sd"]
    coordinates: Array
    place: int
    discrete: bool = False

    def chosen(self, chance: float) -> "Direction":
        """With its element chosen, if that is left to chance."""
        if self.kind != "any":
            return self
        index = int(chance * len(self.coordinates))
        coordinates, place = self.coordinates[index : index + 1], self.place + index
        return replace(self, kind="element", coordinates=coordinates, place=place)

    def value(self, position: Array) -> float:
        values = position[self.coordinates]
        if self.kind == "sd":
            return _log_sd(values)
        return float(values[0] if self.kind == "element" else values.mean())

    def move(self, positions: Array, offsets: Array) -> None:
        """Change each row of `positions` in place, so that its `value` grows by its offset."""
        if self.kind == "sd":
            values = positions[0, self.coordinates]
            deviations = values - values.mean()
            positions[:, self.coordinates] += np.expm1(offsets)[:, None] * deviations
        else:
            positions[:, self.coordinates] += offsets[:, None]

    @property
    def log_volume(self) -> int:
        """The log Jacobian of a unit move: scaling the deviations stretches all axes but one."""
        return len(self.coordinates) - 1 if self.kind == "sd" else 0


def directions_of(
    coordinates: Mapping[str, Array],
    shapes: Mapping[str, tuple[int, ...]],
    discrete: Collection[str],
    ordered: Collection[str],
    coords: Coords,
) -> list[Direction]:
    """`coordinates` has each parameter's places in a position, by row-major element if it can."""
    directions = []
    for name, places in coordinates.items():
        is_discrete = name in discrete
        if len(places) > MOST_ELEMENTS:
            directions.append(
                Direction(name, f"{name}[any]", "any", places, _FIRST_ELEMENT, is_discrete)
            )
            if not is_discrete:
                directions.append(Direction(name, f"{name}[mean]", "mean", places, 0))
                directions.append(Direction(name, f"{name}[sd]", "sd", places, 1))
            continue
        labels = scalars_of(name, shapes[name], coords).labels
        if name in ordered or len(labels) != len(places):  # its coordinates are not its elements
            labels = [f"{name}[free {index}]" for index in range(len(places))]
        for index, label in enumerate(labels):
            own, place = places[index : index + 1], _FIRST_ELEMENT + index
            directions.append(Direction(name, label, "element", own, place, is_discrete))
    return directions


def targets(position: Array, coordinates: Mapping[str, Array]) -> dict[str, Array]:
    """For each parameter, the value of any direction: its mean, its log sd, and its elements."""
    found = {name: position[places] for name, places in coordinates.items() if len(places)}
    return {k: np.array([v.mean(), _log_sd(v), *v]) for k, v in found.items()}


def _log_sd(values: Array) -> float:
    return float(np.log(values.std() or np.nan))


def in_prior(label: str) -> str:
    """The label of the same direction in the prior alone."""
    return label + _OF_PRIOR


def is_of_prior(label: str) -> bool:
    return label.endswith(_OF_PRIOR)


def without_prior(label: str) -> str:
    return label.removesuffix(_OF_PRIOR)


def is_of_whole_array(label: str) -> bool:
    return without_prior(label).endswith(_WHOLE_ARRAY)
