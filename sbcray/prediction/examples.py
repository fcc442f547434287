"""The simulations that predictions are learned from. No test may use them for the same rank."""

from collections.abc import Callable, Iterable
from itertools import islice

import numpy as np

from sbcray.interfaces import Simulation
from sbcray.prediction.features import Features
from sbcray.prediction.predictor import Predictor
from sbcray.values import Values

EXAMPLES = 256
AT_A_TIME = 16
_EARLIER = 16, 32, 64, 128, EXAMPLES


class Examples:
    """Their features and truths. The data are not kept, as they may be large.

    Args:
        are_earlier: They are the study's own first simulations, so each serves later ones only.
    """

    def __init__(self, simulations: Iterable[Simulation], are_earlier: bool) -> None:
        self._are_earlier = are_earlier
        self._truths: list[Values] = []
        self._blocks = []
        remaining = iter(simulations)
        while some := list(islice(remaining, AT_A_TIME)):
            data = [simulation.data for simulation in some]
            if not self._truths:
                self._features = Features(data)
            self._blocks.append(self._features.of(data))
            self._truths += [simulation.truth for simulation in some]
            if not self._features.items:
                break

    def predictors(self, targets_of: Callable[[Values], Values]) -> dict[int, Predictor]:
        """By the first id that each serves. `targets_of` gives what to predict of a truth."""
        targets = [targets_of(truth) for truth in self._truths]
        if not (any(targets) and self._features.items):
            return {}
        matrix = np.vstack(self._blocks)
        if not self._are_earlier:
            return {0: Predictor(self._features, matrix, targets)}
        counts = [count for count in _EARLIER if count <= len(matrix)]
        return {n: Predictor(self._features, matrix[:n], targets[:n]) for n in counts}


def earlier_needed(n: int) -> int:
    """How many of its own first simulations a study of `n` learns from."""
    return max((count for count in _EARLIER if count < n), default=0)
