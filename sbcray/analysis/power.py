"""The smallest faults that a study would have caught."""

from functools import lru_cache

import numpy as np
from scipy.special import ndtr, ndtri

from sbcray.analysis.checks.record import Test
from sbcray.analysis.checks.uniformity import LOCATION, SCALE, SCORES
from sbcray.analysis.table import RankTable
from sbcray.ranking.ranks import cells_given_score
from sbcray.values import Array

POWER = 0.8
_SHIFTS, _FACTORS = np.geomspace(0.002, 5, 400), np.exp(np.geomspace(0.002, 3, 400))
_EDGES = np.linspace(-4, 4, 161)  # a grid for the truth's exact score


def detectable(table: RankTable, alpha: float) -> tuple[float, float]:
    """The bias, in posterior sd, and the factor on the sd, that would be found with `POWER`.

    `alpha` is one quantity's. They hold for the quantities with the fewest ranks and draws. The
    factor is the larger of those for too narrow and too wide. Infinite if none would do.
    """
    fits = np.count_nonzero(table.max_ranks, axis=0) * ~table.of_prior
    if not fits.any():
        return np.inf, np.inf
    usual = fits >= fits.max() / 2  # where sizes vary, an array's last elements are rare
    typical = table.max_ranks.sum(axis=0) / np.maximum(fits, 1)
    fewest = table.max_ranks[:, np.where(usual, typical, np.inf).argmin()]
    fifths = np.quantile(fewest[fewest > 0], [0.1, 0.3, 0.5, 0.7, 0.9], method="lower")
    return _detectable(int(fits[usual].min()), tuple(fifths.tolist()), alpha)


@lru_cache(maxsize=128)
def _cells(max_rank: int) -> Array:
    return cells_given_score((_EDGES[1:] + _EDGES[:-1]) / 2, max_rank)


@lru_cache(maxsize=64)
def _detectable(n: int, max_ranks: tuple[int, ...], alpha: float) -> tuple[float, float]:
    cells = np.mean([_cells(max_rank) for max_rank in max_ranks], axis=0)

    def smallest(sizes: Array, test: Test, shift: Array | float, spread: Array | float) -> float:
        scores = SCORES[test.name]
        below = ndtr((_EDGES[1:-1] - np.c_[shift]) / np.c_[spread])
        chances = np.diff(below, prepend=0, append=1)
        mean = chances @ (cells @ scores)
        sd = np.sqrt(np.maximum(chances @ (cells @ scores**2) - mean**2, 1e-12))
        critical = -ndtri(alpha * test.share / 2) * scores.std()
        margin = np.sqrt(n) * np.abs(mean - scores.mean()) - critical
        return float(sizes[ndtr(margin / sd) >= POWER].min(initial=np.inf))

    narrow = smallest(_FACTORS, SCALE, 0, _FACTORS)
    wide = smallest(_FACTORS, SCALE, 0, 1 / _FACTORS)
    return smallest(_SHIFTS, LOCATION, _SHIFTS, 1), max(narrow, wide)
