"""The step of each direction's lattice, learned from the first simulations.

Any step is valid if it ignores the truth that is ranked. One near the conditional sd has the most
power.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from sbcray.model import Density
from sbcray.records import Quantity
from sbcray.screen.directions import Direction
from sbcray.screen.lattices import log_weights_at
from sbcray.values import Array

_FIRST_GUESS = 0.1
_ROUNDS, _MOST_CHANGE = 5, 10
_STEP_IN_SDS = 0.9


class Steps:
    """Add each pilot simulation, then ask for any simulation's steps."""

    def __init__(self) -> None:
        self._measured: dict[Quantity, dict[int, tuple[float, float]]] = defaultdict(dict)
        self._pilots: set[int] = set()
        self._known: dict[tuple[Quantity, int | None], float] = {}

    def add(
        self, sim: int, density: Density, position: Array, directions: Sequence[Direction]
    ) -> None:
        self._pilots.add(sim)
        chance = (sim * 0.618) % 1  # spreads the pilots over an array's elements
        chosen = [direction.chosen(chance) for direction in directions if not direction.discrete]
        for direction, sd in zip(chosen, _conditional_sds(density, position, chosen), strict=True):
            self._measured[direction.quantity][sim] = sd, direction.value(position)

    def of(self, sim: int, directions: Sequence[Direction]) -> Array:
        """A pilot's own steps come from the other pilots."""
        left_out = sim if sim in self._pilots else None
        for direction in directions:
            if (direction.quantity, left_out) not in self._known:
                measured = self._measured.get(direction.quantity, {})
                step = 1 if direction.discrete else _step(measured, left_out)
                self._known[direction.quantity, left_out] = step
        return np.array([self._known[direction.quantity, left_out] for direction in directions])


def _step(measured: Mapping[int, tuple[float, float]], left_out: int | None) -> float:
    others = [pair for sim, pair in measured.items() if sim != left_out and np.isfinite(pair).all()]
    if not others:
        return _FIRST_GUESS
    sds, values = np.transpose(others)
    # Where a prior is missing the density is flat, and only the truths' spread gives a scale.
    return float(_STEP_IN_SDS * min(np.median(sds), values.std() or np.inf))


def _conditional_sds(density: Density, position: Array, directions: Sequence[Direction]) -> Array:
    """The distance at which a normal with the same second difference would have fallen by 1 sd."""
    sds = np.full(len(directions), _FIRST_GUESS)
    open_rows = np.arange(len(directions))
    for _ in range(_ROUNDS):
        if not len(open_rows):
            break
        offsets = sds[open_rows, None] * [-1, 0, 1]
        lines = [directions[row] for row in open_rows.tolist()]
        before, at, after = log_weights_at(density, position, lines, offsets).T
        with np.errstate(all="ignore"):
            change = np.abs(2 * at - before - after) ** -0.5
        change = np.clip(np.nan_to_num(change), 1 / _MOST_CHANGE, _MOST_CHANGE)
        sds[open_rows] *= change
        open_rows = open_rows[(change < 1 / 3) | (change > 3)]
    return sds
