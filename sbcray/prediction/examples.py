"""The simulations that predictions are learned from. No test may use them for the same rank."""

from collections.abc import Callable, Iterable
from itertools import islice

import numpy as np

from sbcray.interfaces import Simulation
from sbcray.prediction.features import Features
from sbcray.prediction.predictor import Predictor
from sbcray.values import Array, Values

EXAMPLES = 256
AT_A_TIME = 16
_COUNTS = 16, 32, 64, 128, EXAMPLES
_FEWEST_NEW = 64  # half as many miss a weak slope in some studies of 25


class Examples:
    """Their features and truths, drawn as they are needed. The data may be large, and are not kept.

    Args:
        are_earlier: They are the study's own first simulations, so each serves later ones only.
    """

    def __init__(self, simulations: Iterable[Simulation], are_earlier: bool) -> None:
        self._undrawn, self._are_earlier = iter(simulations), are_earlier
        self._truths: list[Values] = []
        self._blocks: list[Array] = []

    def predictors(self, n: int, targets_of: Callable[[Values], Values]) -> dict[int, Predictor]:
        """For a study of `n`, by the first id that each serves.

        `targets_of` gives what to predict of a truth.
        """
        counts = {start: count for start, count in self._counts().items() if start < n}
        self._draw(max(counts.values(), default=0))
        targets = [targets_of(truth) for truth in self._truths]
        if not (any(targets) and self._features.items):
            return {}
        matrix = np.vstack(self._blocks)
        return {
            start: Predictor(self._features, matrix[:count], targets[:count])
            for start, count in counts.items()
        }

    def _counts(self) -> dict[int, int]:
        """How many examples serve from each id on. Extending a study thus changes no prediction."""
        if self._are_earlier:
            return {count: count for count in _COUNTS}
        counts = [count for count in _COUNTS if count >= _FEWEST_NEW]
        return dict(zip([0, *counts], counts, strict=False))

    def _draw(self, count: int) -> None:
        while len(self._truths) < count and (some := list(islice(self._undrawn, AT_A_TIME))):
            data = [simulation.data for simulation in some]
            if not self._truths:
                self._features = Features(data)
            self._blocks.append(self._features.of(data))
            self._truths += [simulation.truth for simulation in some]
            if not self._features.items:  # more would teach nothing
                self._undrawn = iter(())
