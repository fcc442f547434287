"""Draws whose layout belies them: a chain given as independent draws, or with its axes swapped."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from sbcray.interfaces import Fit
from sbcray.values import Array

# Each starts the log of the fits that it applies to, where the summary finds it.
AUTOCORRELATED = (
    "The draws were given as independent, but are autocorrelated, so they are thinned as one "
    "chain. Return Markov chains as sbcray.Fit(draws), shaped (chain, draw, *shape)."
)
SWAPPED = (
    "There are more chains than draws, and each chain resembles the one before it, so the two axes "
    "are read as (draw, chain). Return draws shaped (chain, draw, *shape)."
)
MANY_CHAINS = (
    "There are more chains than draws. If the axes are (draw, chain), as emcee has them, swap "
    "them, or the ESS is too high."
)
NOTICES = AUTOCORRELATED, SWAPPED, MANY_CHAINS

_FALSE_ALARMS = 0.001  # such a fit only has fewer draws to rank against
_USUAL_CHAINS = 16


def as_sampled(fit: Fit, names: Iterable[str]) -> tuple[Fit, str]:
    """The fit laid out as the draws of `names` show that it was made, and a notice or ``""``."""
    arrays = [fit.draws[name] for name in names if name in fit.draws]
    if not arrays or (fit.weights is not None and fit.independent):  # nested samples come sorted
        return fit, ""
    chains, length = arrays[0].shape[:2]
    if fit.independent:
        correlated = _autocorrelated(arrays)
        return (replace(fit, independent=False), AUTOCORRELATED) if correlated else (fit, "")
    if chains <= max(length, _USUAL_CHAINS):
        return fit, ""
    if not _autocorrelated([array.swapaxes(0, 1) for array in arrays]):
        return fit, MANY_CHAINS
    draws, stats = _swapped(fit.draws), _swapped(fit.sample_stats)
    weights = None if fit.weights is None else fit.weights.T
    return replace(fit, draws=draws, sample_stats=stats, weights=weights), SWAPPED


def _swapped(arrays: dict[str, Array]) -> dict[str, Array]:
    return {name: np.swapaxes(a, 0, 1) if np.ndim(a) > 1 else a for name, a in arrays.items()}


def _autocorrelated(arrays: list[Array]) -> bool:
    """Wald and Wolfowitz's runs test: does some scalar cross its mean too seldom?"""
    total = arrays[0].shape[0] * arrays[0].shape[1]
    series = np.hstack([array.reshape(total, array[0, 0].size) for array in arrays])
    with np.errstate(all="ignore"):
        above = series > series.mean(axis=0)
        count = np.count_nonzero(above, axis=0)
        crossings = np.count_nonzero(above[1:] != above[:-1], axis=0)
        expected = 2 * count * (total - count) / total
        sd = np.sqrt(expected * (expected - 1) / (total - 1))
        scores = (crossings - expected + 0.5) / sd
    scores = scores[sd > 0]  # a constant has none
    if not (scores < ndtri(_FALSE_ALARMS / max(len(scores), 1))).any():
        return False
    return not (_closes_in(series) | _closes_in(series[::-1])).any()


def _closes_in(series: Array) -> Array:
    """Which scalars have each draw outside the range of all later ones, as no chain would.

    Draws do so if they are sorted by their value, or by a likelihood that has one peak.
    """
    later, now = series[:0:-1], series[-2::-1]
    low, high = np.minimum.accumulate(later), np.maximum.accumulate(later)
    inside, outside = (low < now) & (now < high), (now < low) | (high < now)
    return np.asarray(~inside.any(axis=0) & (outside.sum(axis=0) > len(series) // 2))
