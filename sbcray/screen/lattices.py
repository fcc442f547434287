"""The rank of a truth on a lattice of points through it.

If model and generator agree, the truth is a draw from the posterior of its data, and so from the
conditional along any direction. Put it at a uniformly random place on a lattice whose step ignores
it. Then, given the lattice, its place has chances in proportion to the density: exactly, for any
step. (Kin: Besag and Clifford, 1989; Gandy and Scott, arXiv 2001.06465.)
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
from scipy.special import softmax

from sbcray.model import Density
from sbcray.prediction.predictor import Prediction, predicted_columns
from sbcray.ranking.diagnostics import QUANTILES
from sbcray.ranking.exact import without_draws
from sbcray.ranking.fitted import Rows, columns_of
from sbcray.ranking.scalars import Scalars
from sbcray.records import Quantity
from sbcray.screen.directions import Direction
from sbcray.store.batch import stats_table
from sbcray.store.migrations import quantity_column
from sbcray.values import Array

POINTS = 12
_PLACES = np.arange(POINTS)


@dataclass(frozen=True, eq=False)
class Lattices:
    """One truth's lattices, a row for each direction.

    Attributes:
        places: The truth's place in each.
        noise: A uniform number for each, which splits the truth's own weight.
        log_weights: Shaped ``(direction, point)``.
    """

    sim: int
    position: Array
    directions: Sequence[Direction]
    steps: Array
    places: Array
    noise: Array
    log_weights: Array

    @classmethod
    def through(
        cls,
        sim: int,
        position: Array,
        directions: Sequence[Direction],
        steps: Array,
        rng: np.random.Generator,
    ) -> "Lattices":
        element, place, noise = rng.random((3, len(directions)))
        chosen = list(map(Direction.chosen, directions, element))
        places = (place * POINTS).astype(int)
        return cls(sim, position, chosen, steps, places, noise, np.zeros((len(chosen), POINTS)))

    @property
    def offsets(self) -> Array:
        return np.asarray((_PLACES - self.places[:, None]) * self.steps[:, None])

    @property
    def at_truth(self) -> float:
        """The log density there."""
        return float(self.log_weights[0, self.places[0]])

    def weighted_by(self, density: Density) -> "Lattices":
        log_weights = log_weights_at(density, self.position, self.directions, self.offsets)
        return replace(self, log_weights=log_weights)

    def only(self, labels: Collection[str]) -> "Lattices":
        rows = [row for row, one in enumerate(self.directions) if one.quantity.label in labels]
        arrays = self.steps, self.places, self.noise, self.log_weights
        directions = [self.directions[row] for row in rows]
        return Lattices(self.sim, self.position, directions, *(array[rows] for array in arrays))


def log_weights_at(
    density: Density, position: Array, directions: Sequence[Direction], offsets: Array
) -> Array:
    """The log density of each direction's value, at its row of offsets from the position."""
    positions = np.empty((*offsets.shape, len(position)))
    positions[:] = position
    for direction, line, along in zip(directions, positions, offsets, strict=True):
        direction.move(line, along)
    moved = offsets != 0
    found = density.at(np.vstack([position, positions[moved]]))
    log_weights = np.full(offsets.shape, found[0])
    log_weights[moved] = found[1:]
    log_weights += np.array([direction.log_volume for direction in directions])[:, None] * offsets
    # Where a density cannot be evaluated, no sampler would go.
    return np.where(np.isfinite(log_weights), log_weights, -np.inf)


def stats_of_lattices(
    every: Sequence[Lattices], predictions: Mapping[int, Prediction], others: Sequence[Rows] = ()
) -> pa.Table:
    """A screen's stats, which also say what `quantity` each row is of."""
    rows = [*_rows(every), *others]
    stats = stats_table(columns_of(rows) | predicted_columns(rows, predictions))
    quantities = {direction.quantity for lattices in every for direction in lattices.directions}
    return stats.append_column("quantity", quantity_column(list(quantities), stats["variable"]))


def _rows(every: Sequence[Lattices]) -> list[Rows]:
    """Stats, on the unconstrained scale. Means and quantiles are those of the conditionals."""
    directions = [direction for lattices in every for direction in lattices.directions]
    if not directions:
        return []
    steps, places, noise, log_weights = (
        np.concatenate([getattr(lattices, field) for lattices in every])
        for field in ("steps", "places", "noise", "log_weights")
    )
    truth = np.array([d.value(one.position) for one in every for d in one.directions])
    first = truth - places * steps
    weights = softmax(log_weights, axis=1)
    below = np.cumsum(weights, axis=1) - weights
    rows = np.arange(len(truth))
    pit = below[rows, places] + noise * weights[rows, places]
    # Not a matrix product, whose rounding would depend on the size of the batch.
    centre = (weights * _PLACES).sum(axis=1)
    variance = (weights * (_PLACES - centre[:, None]) ** 2).sum(axis=1)
    # Each point stands for the step around it, which adds a variance of 1 / 12.
    sd = steps * np.sqrt(variance + 1 / 12)
    mean = first + steps * centre
    columns = without_draws(pit, mean, sd) | {"truth": truth}
    for name, share in QUANTILES.items():
        place = (below <= share).sum(axis=1) - 1
        within = (share - below[rows, place]) / weights[rows, place]
        columns[name] = first + steps * (place + within - 0.5)
    columns["z_score"] = (truth - mean) / sd
    sims = [lattices.sim for lattices in every for _ in lattices.directions]
    scalars = [_scalar(d.quantity, d.place) for d in directions]
    return [Rows(sims, scalars, columns)]


@lru_cache(maxsize=4096)
def _scalar(quantity: Quantity, place: int) -> Scalars:
    return Scalars(quantity.name, np.array([place]), [quantity.label], [()])
