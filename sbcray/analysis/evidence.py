"""An e-process against calibration, which may be looked at after every simulation.

With a right model no wager gains on average, so by Ville's inequality their weighted sum ever
reaches 1 / alpha with a chance of at most alpha.
"""

import copy
from collections.abc import Sequence

import numpy as np

from sbcray.analysis.checks.bets import running_sums
from sbcray.analysis.checks.record import Ranks, Test
from sbcray.ranking.ranks import UNUSED
from sbcray.values import Array

_BLOCK_WAGERS = 500_000


class Evidence:
    """The running evidence of some quantities. Feed it simulations in id order."""

    def __init__(self, tests: Sequence[Test], quantities: int, covariates: int) -> None:
        self._bets = [copy.copy(bet) for test in tests for bet in test.bets]
        for bet in self._bets:
            bet.start(quantities, covariates)
        self._log_gains = np.zeros((quantities, len(self._log_stakes())))

    def update(self, ranks: Ranks) -> Array:
        """Each quantity's log evidence after each new simulation: ``(simulation, quantity)``.

        The result does not depend on how the simulations are split between calls.
        """
        step = max(1, _BLOCK_WAGERS // self._log_gains.size)
        blocks = [slice(start, start + step) for start in range(0, len(ranks.cells), step)]
        return np.concatenate([self._block(Ranks(*(part[b] for part in ranks))) for b in blocks])

    def _block(self, ranks: Ranks) -> Array:
        gains = np.dstack([bet.log_gains(ranks) for bet in self._bets])
        ranked = ranks.cells != UNUSED
        totals = running_sums(self._log_gains, gains * ranked[..., None])[1:]
        self._log_gains = totals[-1]
        return log_sum_exp(totals + self._log_stakes())

    def _log_stakes(self) -> Array:
        stakes = np.concatenate([bet.stakes() for bet in self._bets])
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(stakes / stakes.sum()))


def log_sum_exp(values: Array) -> Array:
    """Over the last axis. SciPy's takes five times as long, and this is the hot spot."""
    top = values.max(axis=-1, keepdims=True)
    # Far below the top a term adds nothing, and exp is slow where it underflows.
    terms = np.exp(np.maximum(values - top, -60))
    return np.asarray(top[..., 0] + np.log(terms.sum(axis=-1)))
