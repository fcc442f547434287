"""Posterior summaries, R-hat and ESS, for many scalars at once.

R-hat and ESS are the rank-normalised, split-chain ones of Vehtari, Gelman, Simpson, Carpenter and
Bürkner (2021), arXiv 1903.08008, with the conventions of R's posterior package.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import fft
from scipy.special import ndtri

from sbcray.values import Array

QUANTILES = {"q5": 0.05, "median": 0.5, "q95": 0.95}
COLUMNS = ("mean", "sd", *QUANTILES, "rhat", "ess_bulk", "ess_tail")

# Scalars are taken in blocks of about this many draws, which stay in the processor's cache.
_BLOCK = 40_000
_FIRST_LAGS = 24


def describe(draws: Array, independent: bool = False) -> dict[str, Array]:
    """The `COLUMNS` for draws shaped ``(scalar, chain, draw)``, and their count of `nan_draws`.

    R-hat and ESS are NaN where undefined: for a constant, with NaN draws, or with under six draws
    a chain. Independent draws have no R-hat, and their ESS is their number.
    """
    count, chains, length = draws.shape
    table = np.full((len(COLUMNS), count), np.nan)
    step = max(1, _BLOCK // (chains * length))
    with np.errstate(all="ignore"):
        for start in range(0, count, step):
            block = np.ascontiguousarray(draws[start : start + step], dtype=np.float64)
            _describe_block(block, independent, table[:, start : start + step])
    nan_draws = np.isnan(draws).sum(axis=(1, 2))
    table[:, nan_draws > 0] = np.nan
    return dict(zip(COLUMNS, table, strict=True)) | {"nan_draws": nan_draws}


def by_scalar(variables: Iterable[Array]) -> Array:
    """Draws that are each shaped ``(chain, draw, *shape)``, as `describe` takes them."""
    flat = [draws.reshape(*draws.shape[:2], draws[0, 0].size) for draws in variables]
    return np.concatenate(flat, axis=2, dtype=float).transpose(2, 0, 1)


def smaller_ess(columns: Any) -> Array:
    """The smaller of bulk and tail ESS, or bulk where tail is undefined, in a dict or frame."""
    return np.asarray(np.fmin(columns["ess_bulk"], columns["ess_tail"]))


def _describe_block(draws: Array, independent: bool, out: Array) -> None:
    flat = draws.reshape(len(draws), -1)
    total = flat.shape[1]
    out[0] = flat.mean(axis=1)
    out[1] = np.sqrt(np.square(flat - out[0, :, None]).sum(axis=1) / (total - 1))
    ordered = np.sort(flat, axis=1)
    constant = ordered[:, 0] == ordered[:, -1]
    out[0, constant], out[1, constant] = ordered[constant, 0], 0  # whatever the sums' rounding
    out[2:5] = _quantiles(ordered, np.array([*QUANTILES.values()])).T
    if independent:
        out[6:] = total
        return
    half = draws.shape[2] // 2
    if half < 2:
        return
    split = np.concatenate([draws[:, :, :half], draws[:, :, -half:]], axis=1)
    q5, median, q95 = out[2:5, :, None, None]
    scores = normal_scores(split)
    folded = np.where(split == median, 0, np.abs(split - median))  # the median may be infinite
    out[5] = np.fmax(_rhat(scores), _rhat(normal_scores(folded)))
    if half >= 3:
        bulk, low, high = _ess(np.concatenate([scores, split <= q5, split <= q95])).reshape(3, -1)
        out[6], out[7] = bulk, np.minimum(low, high)


def _quantiles(ordered: Array, levels: Array) -> Array:
    """NumPy's default quantiles, except that an infinite neighbour wins instead of giving NaN."""
    position = levels * (ordered.shape[1] - 1)
    low, high = (ordered[:, nearest(position).astype(int)] for nearest in (np.floor, np.ceil))
    between = low + (high - low) * (position % 1)
    return np.where((low == high) | np.isinf(low), low, between)


def normal_scores(draws: Array) -> Array:
    """Each scalar's draws replaced by the normal quantiles of their ranks, averaged over ties."""
    flat = draws.reshape(len(draws), -1)
    count, total = flat.shape
    order = np.argsort(flat, axis=1)
    order += total * np.arange(count)[:, None]
    ordered = flat.take(order)
    by_doubled_rank = _score_table(total)
    scores = np.empty(flat.size)
    scores[order] = by_doubled_rank[::2]

    # Ties are few as a rule, so only their runs are scored again.
    is_tied = np.zeros((count, total + 1), dtype=bool)
    is_tied[:, 1:-1] = ordered[:, 1:] == ordered[:, :-1]
    to_previous, to_next = is_tied[:, :-1], is_tied[:, 1:]
    first = np.flatnonzero(to_next & ~to_previous) % total
    last = np.flatnonzero(to_previous & ~to_next) % total
    averaged = by_doubled_rank[first + last]
    scores[order[to_previous | to_next]] = np.repeat(averaged, last - first + 1)
    return scores.reshape(draws.shape)


@lru_cache(maxsize=8)
def _score_table(total: int) -> Array:
    ranks = np.arange(2 * total - 1) / 2 + 1
    return np.asarray(ndtri((ranks - 3 / 8) / (total + 1 / 4)))


def _rhat(chains: Array) -> Array:
    length = chains.shape[2]
    means = chains.mean(axis=2)
    centred = chains - means[:, :, None]
    within = np.einsum("vcd,vcd->v", centred, centred) / (chains.shape[1] * (length - 1))
    return np.asarray(np.sqrt(means.var(axis=1, ddof=1) / within + (length - 1) / length))


def _ess(chains: Array, lags: int = _FIRST_LAGS) -> Array:
    """Geyer's initial monotone sequence estimator. A constant series gives 0 / 0, so NaN.

    Most sequences end within a few `lags`, which need little padding. The rest are done again.
    """
    count, number, length = chains.shape
    lags = min(lags, length)
    means = chains.mean(axis=2)
    size = fft.next_fast_len(length + lags - 1, real=True)
    spectrum = fft.rfft(chains - means[:, :, None], size).view(np.float64)
    squares = np.einsum("vcf,vcf->vf", spectrum, spectrum)
    # The transform is linear, so the chains' spectra are summed before the one inverse.
    covariance = fft.irfft(squares[:, ::2] + squares[:, 1::2], size)[:, :lags] / (number * length)
    within = covariance[:, :1] * length / (length - 1)
    pooled = covariance[:, :1] + means.var(axis=1, ddof=1, keepdims=True)
    rho = 1 - (within - covariance) / pooled
    rho[:, 0] = 1

    last = max(0, (lags - 4) // 2)
    even = rho[:, 0 : 2 * last + 1 : 2]
    pairs = even + rho[:, 1 : 2 * last + 2 : 2]
    ends = ~(pairs > 0)
    ends[:, last] = True
    end = ends.argmax(axis=1)
    rows = np.arange(count)
    sums = np.cumsum(np.minimum.accumulate(pairs, axis=1), axis=1)
    head = np.where(end > 0, sums[rows, end - 1], 1)
    tail = np.where(pairs[rows, end] >= 0, even[rows, end], np.maximum(even[rows, end], 0))
    total = number * length
    tau = np.maximum(2 * head - 1 + tail, 1 / np.log10(total))
    ess = np.where(pooled[:, 0] > 0, total / tau, np.nan)
    if lags < length and (unended := end == last).any():
        ess[unended] = _ess(chains[unended], length)
    return ess
