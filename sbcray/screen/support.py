"""Finding a truth's position, or that it has none."""

import re

import numpy as np

from sbcray.errors import SBCError
from sbcray.model import Density
from sbcray.ranking.near_support import unrounded
from sbcray.values import Array, Values

_ON_THE_BOUND = 11  # a position this far out is within rounding of an edge


class OutsideSupport(Exception):
    """`name` is the parameter that breaks its constraint, if that is the cause."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name


def position_of(truth: Values, density: Density) -> Array | None:
    """None for a truth that was rounded onto a bound, which leaves its position unknown."""
    point = parameters_in(truth, density)
    position, culprit = _unconstrained(point, density)
    if position is not None:
        return position
    continuous = {name: value for name, value in point.items() if name not in density.discrete}
    for nearby in unrounded(continuous, density.inside()):
        position, _ = _unconstrained(point | nearby, density)
        if position is not None:
            edges = np.abs(position[density.layout.coordinates[culprit]]) if culprit else 0
            return position if np.max(edges, initial=0) < _ON_THE_BOUND else None
    if not all(np.isfinite(value).all() for value in point.values()):
        return None  # an overflow, as from a very vague prior
    raise OutsideSupport(culprit)


def parameters_in(truth: Values, density: Density) -> Values:
    point = {}
    for name, shape in density.layout.shapes.items():
        point[name] = np.asarray(truth.get(name, np.empty(shape)))
        if point[name].shape != shape and np.prod(shape):
            raise SBCError(
                f'The truth "{name}" has shape {point[name].shape}, but the model\'s has shape '
                f"{shape}.\nCheck that the generator and the model agree on its size."
            )
    return point


def _unconstrained(point: Values, density: Density) -> tuple[Array | None, str | None]:
    """The position, or else the parameter to blame."""
    try:
        position = density.unconstrained(point)
    except ValueError as error:
        named = [name for name in point if re.search(rf"\b{re.escape(name)}\b", str(error))]
        return None, max(named, key=len, default=None)
    if np.isfinite(position).all():
        return position, None
    places = density.layout.coordinates
    return None, next(name for name in places if not np.isfinite(position[places[name]]).all())
