"""Four exact tests that ranks are uniform, on counts shaped ``(quantity, cell)``."""

from functools import lru_cache

import numpy as np
from scipy import fft
from scipy.special import bdtrc, logsumexp, ndtr, ndtri

from sbcray.analysis import bands
from sbcray.analysis.ranks import CELL_SCORES, CELLS, cells_given_score
from sbcray.values import Array

# Whole-number scores, so that the distribution of their sum is a convolution.
_SCORES = {
    "location": np.rint(20 * CELL_SCORES).astype(int),
    "scale": np.rint(10 * CELL_SCORES**2).astype(int),
}
_FFT_NOISE = 1e-12
END_SHARE = 2 / CELLS
POWER = 0.8
_EDGES = np.linspace(-4, 4, 161)  # a grid for the truth's exact score


def score_test(counts: Array, test: str) -> tuple[Array, Array]:
    """For the "location" or "scale" sum: 1 if it is too large, else -1; and two-sided p-values."""
    scores = _SCORES[test]
    n, sums = counts.sum(axis=1), counts @ scores
    tail = np.empty(len(counts))
    for size in np.unique(n):
        rows = n == size
        tail[rows] = _smaller_tail(int(size), test)[sums[rows] - size * scores.min()]
    # Far out, Chernoff's bound takes over from the transform, so that findings still sort.
    tilts = np.geomspace(1e-4, 2, 60) * np.array([[-1], [1]])
    log_moments = logsumexp(tilts[..., None] * scores, axis=-1) - np.log(CELLS)
    bound = np.exp((n[:, None, None] * log_moments - sums[:, None, None] * tilts).min(axis=(1, 2)))
    p_values = np.minimum(2 * np.minimum(np.maximum(tail, _FFT_NOISE), bound), 1)
    return np.where(sums > n * scores.mean(), 1, -1), p_values


@lru_cache(maxsize=8)
def _smaller_tail(n: int, test: str) -> Array:
    one = np.bincount(_SCORES[test] - _SCORES[test].min()) / CELLS
    support = n * (len(one) - 1) + 1
    size = fft.next_fast_len(max(support, len(one)), real=True)
    spectrum = fft.rfft(one, size)
    matters = np.abs(spectrum) > 1e-30 ** (1 / max(n, 1))
    spectrum[matters], spectrum[~matters] = spectrum[matters] ** n, 0
    chances = fft.irfft(spectrum, size)[:support]
    return np.asarray(np.minimum(np.cumsum(chances), np.cumsum(chances[::-1])[::-1]))


def extremes(counts: Array) -> Array:
    """P-values for too many truths in the first and last cell."""
    return np.asarray(bdtrc(counts[:, 0] + counts[:, -1] - 1, counts.sum(axis=1), END_SHARE))


def shape(counts: Array, relevant: float = 1.0) -> Array:
    """P-values of gamma. Those sure to exceed `relevant` are given as 1, which saves the work."""
    return np.array(
        [
            bands.p_value(int(n), float(observed)) if observed / 2 < relevant else 1.0
            for n, observed in zip(counts.sum(axis=1), bands.gamma(counts), strict=True)
        ]
    )


@lru_cache(maxsize=64)
def detectable(
    n: int, max_ranks: tuple[int, ...], location_level: float, scale_level: float
) -> tuple[float, float]:
    """The bias, in posterior sd, and the factor on the sd, that `n` ranks reveal with `POWER`.

    Fits have each of `max_ranks` equally often. The factor is the larger of those for too narrow
    and too wide. Infinite if none would do.
    """
    shifts, factors = np.geomspace(0.002, 5, 400), np.exp(np.geomspace(0.002, 3, 400))
    middles = (_EDGES[1:] + _EDGES[:-1]) / 2
    cells = np.mean([cells_given_score(middles, max_rank) for max_rank in max_ranks], axis=0)

    def smallest(sizes: Array, test: str, shift: Array | float, spread: Array | float) -> float:
        scores, level = _SCORES[test], location_level if test == "location" else scale_level
        below = ndtr((_EDGES[1:-1] - np.c_[shift]) / np.c_[spread])
        chances = np.diff(below, prepend=0, append=1)
        mean = chances @ (cells @ scores)
        sd = np.sqrt(np.maximum(chances @ (cells @ scores**2) - mean**2, 1e-12))
        margin = np.sqrt(n) * np.abs(mean - scores.mean()) + ndtri(level / 2) * scores.std()
        return float(sizes[ndtr(margin / sd) >= POWER].min(initial=np.inf))

    narrow = smallest(factors, "scale", 0, factors)
    wide = smallest(factors, "scale", 0, 1 / factors)
    return smallest(shifts, "location", shifts, 1), max(narrow, wide)
