"""Four exact tests that ranks are uniform."""

from functools import lru_cache, partial

import numpy as np
from scipy import fft
from scipy.special import bdtrc, logsumexp

from sbcray.analysis import bands
from sbcray.analysis.checks.bets import BOTH_WAYS, FixedBet, HistogramBet
from sbcray.analysis.checks.record import Statistic, Test
from sbcray.analysis.findings import Explanation, Fault
from sbcray.analysis.table import RankTable
from sbcray.ranking.ranks import CELL_SCORES, CELLS, cell_probabilities
from sbcray.values import Array

# Whole-number scores, so that the distribution of their sum is a convolution.
SCORES = {
    "location": np.rint(20 * CELL_SCORES).astype(int),
    "scale": np.rint(10 * CELL_SCORES**2).astype(int),
}
_FFT_NOISE = 1e-12
_REACH = 12  # in sd
_END_SHARE = 2 / CELLS


def score_test(counts: Array, test: str) -> tuple[Array, Array]:
    """For the "location" or "scale" sum: 1 if it is too large, else -1; and two-sided p-values."""
    scores = SCORES[test]
    n, sums = counts.sum(axis=1), counts @ scores
    tail = np.empty(len(counts))
    for size in np.unique(n):
        rows = n == size
        first, tails = _smaller_tails(int(size), test)
        tail[rows] = tails[np.clip(sums[rows] - first, 0, len(tails) - 1)]
    # Far out, Chernoff's bound takes over from the transform, so that findings still sort.
    tilts = np.geomspace(1e-4, 2, 60) * BOTH_WAYS
    log_moments = logsumexp(tilts[..., None] * scores, axis=-1) - np.log(CELLS)
    bound = np.exp((n[:, None, None] * log_moments - sums[:, None, None] * tilts).min(axis=(1, 2)))
    p_values = np.minimum(2 * np.minimum(np.maximum(tail, _FFT_NOISE), bound), 1)
    return np.where(sums > n * scores.mean(), 1, -1), p_values


@lru_cache(maxsize=8)
def _smaller_tails(n: int, test: str) -> tuple[int, Array]:
    """The least sum that is not all but impossible, and the tail of each sum from there."""
    scores = SCORES[test]
    reach = _REACH * (np.sqrt(n) * scores.std() + np.ptp(scores))
    first = int(max(n * scores.min(), n * scores.mean() - reach))
    count = int(min(n * scores.max(), n * scores.mean() + reach)) - first + 1
    # The convolution is circular, so the sums beyond that reach wrap around, and add nothing.
    size = fft.next_fast_len(max(count, int(np.ptp(scores)) + 1), real=True)
    spectrum = fft.rfft(np.bincount(scores % size, minlength=size) / CELLS)
    matters = np.abs(spectrum) > 1e-30 ** (1 / max(n, 1))
    spectrum[matters], spectrum[~matters] = spectrum[matters] ** n, 0
    chances = np.roll(fft.irfft(spectrum, size), -first)[:count]
    return first, np.minimum(np.cumsum(chances), np.cumsum(chances[::-1])[::-1])


def extremes(counts: Array) -> Array:
    """P-values for too many truths in the first and last cell."""
    return np.asarray(bdtrc(counts[:, 0] + counts[:, -1] - 1, counts.sum(axis=1), _END_SHARE))


def _score_statistic(test: str, table: RankTable, _: float) -> Statistic:
    signs, p_values = score_test(table.counts, test)
    return Statistic(p_values, signs)


TOO_HIGH = Fault("the posterior is too high", "rank_hist")
TOO_LOW = Fault("the posterior is too low", "rank_hist")
IMPLAUSIBLE = Fault("the model finds the truth less plausible than its own draws", "rank_hist")
TOO_PLAUSIBLE = Fault("the model finds the truth more plausible than its own draws", "rank_hist")


def _explain_location(table: RankTable, column: int, statistic: Statistic) -> Explanation:
    sign = statistic.effects[column]
    bias = sign * table.errors(column).mean()
    size = f", by about {bias:.2g} posterior sd" if bias > 0 else ""
    return Explanation(TOO_LOW if sign > 0 else TOO_HIGH, size)


def _explain_plausibility(table: RankTable, column: int, statistic: Statistic) -> Explanation:
    return Explanation(TOO_PLAUSIBLE if statistic.effects[column] > 0 else IMPLAUSIBLE)


SHIFTS = FixedBet(0.2, cell_probabilities(BOTH_WAYS * [0.1, 0.2, 0.4, 0.8, 1.6], 1))
LOCATION = Test(
    "location",
    share=0.25,
    statistic=partial(_score_statistic, "location"),
    explain=_explain_location,
    explain_density=_explain_plausibility,
    bets=(SHIFTS,),
)

TOO_NARROW = Fault("the posterior is too narrow", "coverage")
TOO_WIDE = Fault("the posterior is too wide", "coverage")
OFF_CENTRE = Fault(
    "the truth is too often far from the posterior's centre", "rank_hist", vague=True
)


def _explain_scale(table: RankTable, column: int, statistic: Statistic) -> Explanation:
    errors, narrow = table.errors(column), statistic.effects[column] > 0
    spread = errors.std()
    # The statistic is not centred, so a bias alone can raise it.
    if narrow and spread**2 - 1 < min(errors.mean() ** 2, 5 * np.sqrt(2 / len(errors))):
        return Explanation(OFF_CENTRE)
    size = f": the errors are about {spread:.2g} times its sd" if (spread > 1) == narrow else ""
    return Explanation(TOO_NARROW if narrow else TOO_WIDE, size)


SPREADS = FixedBet(0.2, cell_probabilities(0, np.array([0.3, 0.5, 0.7, 0.85, 1.2, 1.45, 2, 3])))
SCALE = Test(
    "scale",
    share=0.15,
    statistic=partial(_score_statistic, "scale"),
    explain=_explain_scale,
    bets=(
        SPREADS,
        FixedBet(0.05, cell_probabilities((BOTH_WAYS * [0.4, 1.2]).ravel(), np.c_[[0.6, 1.6]])),
    ),
)

BEYOND_THE_DRAWS = Fault("the truth is too often beyond nearly all the draws", "recovery")
_END_MASSES = np.c_[[0.03, 0.1, 0.3]]
_ENDS = np.isin(np.arange(CELLS), [0, CELLS - 1]) / 2


def _extremes_statistic(table: RankTable, _: float) -> Statistic:
    return Statistic(extremes(table.counts), table.counts[:, 0] + table.counts[:, -1])


def _explain_extremes(table: RankTable, column: int, statistic: Statistic) -> Explanation:
    share = statistic.effects[column] / table.counts[column].sum()
    return Explanation(BEYOND_THE_DRAWS, f": in {share:.1%} of fits, not {_END_SHARE:.0%}")


# Most faults that this test and the next one see trip another too, so their shares are small.
EXTREMES = Test(
    "extremes",
    share=0.1,
    statistic=_extremes_statistic,
    explain=_explain_extremes,
    bets=(FixedBet(0.1, (1 - _END_MASSES) / CELLS + _END_MASSES * _ENDS),),
)

WRONG_SHAPE = Fault("the posterior has the wrong shape", "ecdf_diff", vague=True)


def _shape_statistic(table: RankTable, relevant: float) -> Statistic:
    gammas = bands.gamma(table.counts)
    p_values = np.ones(len(gammas))
    for column in np.flatnonzero(gammas / 2 < relevant):  # a p-value is at least half of gamma
        p_values[column] = bands.p_value(int(table.counts[column].sum()), float(gammas[column]))
    return Statistic(p_values, gammas)


def _explain_shape(table: RankTable, column: int, statistic: Statistic) -> Explanation:
    counts = table.counts[column]
    edge = int(bands.tails(counts).argmin()) + 1
    share = counts[:edge].sum() / counts.sum()
    size = f": {share:.0%} of truths are below its {edge / CELLS:.0%} quantile"
    return Explanation(WRONG_SHAPE, size)


SHAPE = Test(
    "shape",
    share=0.1,
    statistic=_shape_statistic,
    explain=_explain_shape,
    bets=(HistogramBet(0.05),),
)
