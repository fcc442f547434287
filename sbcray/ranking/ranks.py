"""The rank of a truth among thinned draws, and the cells that tests and plots count ranks in."""

import numpy as np
from scipy.special import bdtr, ndtr, ndtri

from sbcray.ranking import rounding
from sbcray.values import Array

CELLS = 100
MAX_RANK = CELLS - 1
DRAWS_PER_RANK = 2
"""Effective draws for each kept one. At 0.2, false alarms reach 60%."""

CELL_SCORES = ndtri((np.arange(CELLS) + 0.5) / CELLS)
"""Each cell as a normal score: how far the truth lies above the posterior's centre."""

UNUSED = -1
_ONE_SD = ndtr([-1, 1])


def kept_counts(ess: Array, sd: Array, total: int, independent: bool) -> Array:
    """How many of `total` draws to rank against: ``min(99, ESS / 2)``, and at least one."""
    most = min(MAX_RANK, total)
    thinned = np.clip(np.nan_to_num(ess / DRAWS_PER_RANK), 1, most).astype(int)
    return np.where(independent | (sd == 0), most, thinned)


def evenly_spaced(counts: Array, total: int) -> Array:
    """Positions in the joined chains, a row for each count, padded with `UNUSED`."""
    steps, counts = np.arange(counts.max(initial=1)), counts[:, None]
    return np.where(steps < counts, (2 * steps + 1) * total // (2 * counts), UNUSED)


def every_nth(chains: int, length: int, every: int, divisor: int) -> Array:
    """Positions in the joined chains under the fixed rule of R's SBC.

    The last few are dropped so that `divisor` divides the number of possible ranks.
    """
    kept = np.arange(chains * length).reshape(chains, length)[:, ::every].ravel()
    count = len(kept) - (len(kept) + 1) % divisor
    return kept[:count] if count > 0 else kept


def take(draws: Array, positions: Array) -> Array:
    """The draws at `positions`, shaped ``(scalar, kept)``, with NaN where there is none."""
    kept = np.take_along_axis(draws.reshape(len(draws), -1), positions, axis=1)
    return np.where(positions == UNUSED, np.nan, kept)


def rank(truth: Array, kept: Array, noise: Array, epsilon: Array) -> dict[str, Array]:
    """Rank each truth among its row of `kept` draws. NaN draws do not count.

    `noise` holds two uniform numbers for each truth. One breaks ties. The other spreads the rank
    over (0, 1) as `pit`, which is exactly uniform for a right model whatever `max_rank` is.
    `centre` pools the draws with the truth: given that unordered set the rank is still uniform.
    So do `middle` and `spread`, which come from quantiles. `epsilon` is each row's precision.
    """
    max_rank = (~np.isnan(kept)).sum(axis=1)
    pooled = rounding.comparable(np.column_stack([kept, truth]), epsilon)
    truth = pooled[:, -1].copy()
    pooled.sort(axis=1)  # so that not even the sum's rounding tells which value was the truth
    with np.errstate(all="ignore"):
        below, tied = _place(truth, pooled, rounding.tolerance(epsilon))
        centre = np.nancumsum(pooled, axis=1)[:, -1] / (max_rank + 1)
        places = (max_rank[:, None] * _ONE_SD).round().astype(int)
        low, high = np.take_along_axis(pooled, places, axis=1).T
        bulk = {"middle": (low + high) / 2, "spread": (high - low) / 2}
    ranks = below + (noise[:, 0] * tied).astype(int)
    pit = (ranks + noise[:, 1]) / (max_rank + 1)
    return {"rank": ranks, "max_rank": max_rank, "pit": pit, "centre": centre} | bulk


def _place(truth: Array, pooled: Array, tolerance: Array) -> tuple[Array, Array]:
    """How many of the sorted `pooled` values lie below the truth, and how many tie, itself too.

    A cluster of values that differ only by rounding is one tie. Clusters are found with no regard
    to which value is the truth, so its rank stays exactly uniform.
    """
    below = (pooled < truth[:, None]).sum(axis=1)
    tied = (pooled == truth[:, None]).sum(axis=1)
    allowed = np.nan_to_num(tolerance[:, None] * np.abs(pooled), posinf=0)
    apart = ~(np.diff(pooled, axis=1, prepend=np.nan) <= allowed)
    clusters, rows = np.cumsum(apart, axis=1), np.arange(len(pooled))
    members = clusters == clusters[rows, below][:, None]
    first, size = members.argmax(axis=1), members.sum(axis=1)
    narrow = pooled[rows, first + size - 1] - pooled[rows, first] <= allowed[rows, first]
    return np.where(narrow, first, below), np.where(narrow, size, tied)


def cells_of(pit: Array) -> Array:
    return np.asarray(np.minimum((pit * CELLS).astype(int), CELLS - 1))


def cell_probabilities(shift: Array | float, spread: Array | float) -> Array:
    """The cells' chances when the truth's score is Normal(shift, spread), on a new last axis."""
    edges = ndtri(np.arange(CELLS + 1) / CELLS)
    cdf = ndtr((edges - np.asarray(shift)[..., None]) / np.asarray(spread)[..., None])
    chances = np.maximum(np.diff(cdf), 1e-12)
    return np.asarray(chances / chances.sum(axis=-1, keepdims=True))


def cells_given_score(scores: Array, max_rank: int) -> Array:
    """The cells' chances for truths with these exact scores, each ranked among `max_rank` draws."""
    ranks = np.arange(max_rank + 1)
    at_most = bdtr(ranks, max_rank, ndtr(scores)[:, None])
    rank_chances = np.diff(at_most, prepend=0)
    cell_edges = np.linspace(0, max_rank + 1, CELLS + 1)
    spread = np.diff(np.clip(cell_edges - ranks[:, None], 0, 1))
    return np.asarray(rank_chances @ spread)
