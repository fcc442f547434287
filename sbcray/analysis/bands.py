"""The gamma statistic of a rank ECDF, and the simultaneous bands that go with it.

Säilynoja, Bürkner and Vehtari (2022), arXiv 2103.10522. With uniform ranks, the count of N ranks
in the first k of K cells is Binomial(N, k / K). Gamma is twice the smallest tail among those.
"""

from functools import lru_cache

import numpy as np
from scipy.special import bdtr, gammaln, xlogy

from sbcray.ranking.ranks import CELLS
from sbcray.values import Array

# Below this gamma, 1 - coverage is lost in rounding.
_SMALLEST_EXACT = 1e-10


def tails(counts: Array) -> Array:
    """Twice the smaller binomial tail at each inner edge, from counts shaped ``(..., cell)``."""
    cells = counts.shape[-1]
    below = np.cumsum(counts, axis=-1)
    n, below, k = below[..., -1:], below[..., :-1], np.arange(1, cells)
    # The upper tail is the mirror image's lower tail, so that reversed ranks agree to the bit.
    return np.asarray(
        2 * np.minimum(bdtr(below, n, k / cells), bdtr(n - below, n, k[::-1] / cells))
    )


def gamma(counts: Array) -> Array:
    return np.asarray(np.minimum(tails(counts).min(axis=-1), 1))


def limits(n: int, threshold: float, cells: int = CELLS) -> tuple[Array, Array]:
    """The lowest and highest counts, at each of the K + 1 edges, that keep gamma at `threshold`."""
    share = np.arange(1, cells) / cells
    low, high = np.zeros(cells - 1, dtype=int), np.full(cells - 1, n)
    while (low < high).any():
        middle = (low + high) // 2
        reached = 2 * bdtr(middle, n, share) >= threshold
        low, high = (
            np.where(reached, low, np.minimum(middle + 1, high)),
            np.where(reached, middle, high),
        )
    lower = np.concatenate([[0], low, [n]])
    return lower, n - lower[::-1]


def coverage(lower: Array, upper: Array) -> float:
    """The chance that the ECDF of uniform ranks stays within the limits.

    Independent Poisson counts, given their total, are multinomial; so the chance is a walk of
    Poisson steps, cut to the band after each one, over the chance of that total.
    """
    n, cells = int(upper[-1]), len(upper) - 1
    if (lower > upper).any():
        return 0.0
    step = _poisson(np.arange((upper[1:] - lower[:-1]).max() + 1), n / cells)
    walk = np.ones(1)
    for k in range(cells):
        walk = np.convolve(walk, step)[lower[k + 1] - lower[k] : upper[k + 1] - lower[k] + 1]
    return float(walk[0] / _poisson(np.array(n), n))


@lru_cache(maxsize=4096)
def p_value(n: int, observed: float, cells: int = CELLS) -> float:
    """The chance of a gamma as small as `observed`, or smaller."""
    if observed >= 1:
        return 1.0
    if observed < _SMALLEST_EXACT:
        return (cells - 1) * observed  # Bonferroni's bound, within a factor of ten or so
    return min(1.0, max(1 - coverage(*limits(n, observed * (1 + 1e-9), cells)), observed / 2))


@lru_cache(maxsize=256)
def band(n: int, level: float = 0.95, cells: int = CELLS) -> tuple[Array, Array]:
    """The narrowest limits that hold the whole ECDF with a chance of `level` or more."""
    safe, unsafe = (1 - level) / cells, 1.0
    while unsafe / safe > 1.001:
        middle = (safe * unsafe) ** 0.5
        if coverage(*limits(n, middle, cells)) >= level:
            safe = middle
        else:
            unsafe = middle
    return limits(n, safe, cells)


def histogram_band(n: int, bins: int, level: float = 0.95) -> tuple[int, int]:
    """Counts that all of `bins` equal bins stay within, with a chance of `level` or more."""
    lower, upper = limits(n, (1 - level) / bins, bins)
    return int(lower[1]), int(upper[1])


def _poisson(count: Array, mean: float) -> Array:
    return np.asarray(np.exp(xlogy(count, mean) - mean - gammaln(count + 1)))
