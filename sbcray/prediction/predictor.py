"""Predicting each truth from its data alone, and so where it should lie among the draws."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sbcray.prediction.features import Features
from sbcray.prediction.regression import Regression
from sbcray.ranking.fitted import Rows
from sbcray.values import Array, Values

_MOST_ELEMENTS = 1024  # of one array
FURTHEST = 2.5  # about as far as a rank's score goes


class Predictor:
    """Learned from some examples' features, and the named values to predict for each."""

    def __init__(self, features: Features, matrix: Array, targets: Sequence[Values]) -> None:
        self._features, self._columns = features, _columns(targets)
        stacked = np.full((len(targets), sum(map(len, self._columns.values()))), np.nan)
        for row, values in zip(stacked, targets, strict=True):
            for name, value in values.items():
                flat = np.ravel(value)[:_MOST_ELEMENTS]
                row[self._columns[name][: len(flat)]] = flat
        self._regression = Regression(matrix, stacked)
        terms, counts = self._regression.terms, self._regression.counts
        self._wanted = np.isin(np.arange(matrix.shape[1]), terms)
        self._informants = [
            list(dict.fromkeys(features.items[first])) if count else None
            for first, count in zip(terms[:, 0], counts, strict=True)
        ]

    def predict(self, data: Sequence[Values]) -> list["Prediction"]:
        values = self._regression.predict(self._features.of(data, self._wanted))
        return [Prediction(self._columns, row, self._informants) for row in values.tolist()]


class Prediction(NamedTuple):
    """Of one simulation. An element's informants are the data items that say most about it."""

    columns: Mapping[str, range] = {}
    values: Sequence[float] = ()
    informants: Sequence[list[str] | None] = ()

    def of(self, name: str, position: int) -> tuple[float, list[str] | None]:
        columns = self.columns.get(name, ())
        if position >= len(columns):
            return np.nan, None
        return self.values[columns[position]], self.informants[columns[position]]


def _columns(targets: Sequence[Values]) -> dict[str, range]:
    sizes: dict[str, int] = {}
    for values in targets:
        for name, value in values.items():
            sizes[name] = max(sizes.get(name, 0), min(np.size(value), _MOST_ELEMENTS))
    ends = np.cumsum(list(sizes.values()), dtype=int)
    return {name: range(end - sizes[name], end) for name, end in zip(sizes, ends, strict=True)}


class Predictors:
    """They are learned when first needed, or sent to a worker, since a run may have nothing to do.

    Args:
        learn: Gives each by the first id that it serves. It has learned from no such simulation.
    """

    # Kept out of the attributes that are searched for a job's libraries, as it never travels.
    __slots__ = "__dict__", "_learn"

    def __init__(self, learn: Callable[[], dict[int, Predictor]] = dict) -> None:
        self._learn = learn

    @cached_property
    def by_start(self) -> dict[int, Predictor]:
        return self._learn()

    def __getstate__(self) -> dict[str, Any]:
        return {"by_start": self.by_start}

    def predict(self, data: Mapping[int, Values]) -> dict[int, Prediction]:
        starts, served = list(self.by_start), dict[int, list[int]]()
        for sim in data:
            served.setdefault(bisect_right(starts, sim), []).append(sim)
        predictions = dict.fromkeys(served.pop(0, ()), Prediction())  # before the first start
        for count, sims in served.items():
            found = self.by_start[starts[count - 1]].predict([data[sim] for sim in sims])
            predictions |= zip(sims, found, strict=True)
        return predictions


def predicted_columns(
    parts: Sequence[Rows], predictions: Mapping[int, Prediction]
) -> dict[str, Any]:
    """The stats' `predicted` and `informants`.

    A prediction is given in spreads from the middle of the draws and the truth together, which do
    not tell which of those is the truth. So a right model's rank is independent of it.
    """
    found = []
    for part in parts:
        for sim, scalars in zip(part.sims, part.scalars, strict=True):
            found += [predictions[sim].of(scalars.name, at) for at in scalars.positions.tolist()]
    if not found:
        return {}
    values, informants = zip(*found, strict=True)
    middle = np.concatenate([part.column("middle") for part in parts])
    spread = np.concatenate([part.column("spread") for part in parts])
    with np.errstate(all="ignore"):
        predicted = np.clip((values - middle) / spread, -FURTHEST, FURTHEST)
    return {"predicted": predicted, "informants": informants}
