"""The kinds of `Bet`. Each wager gains by the likelihood ratio of a rank under some fault."""

import numpy as np
from scipy.special import logsumexp

from sbcray.analysis.checks.record import Bet, Ranks
from sbcray.analysis.table import MOST_COVARIATES, first_varying
from sbcray.prediction.predictor import FURTHEST
from sbcray.ranking.ranks import CELL_SCORES, CELLS, UNUSED
from sbcray.values import Array

BOTH_WAYS = np.array([[-1], [1]])

_BINS, _PRIOR_COUNT = 10, 3
_TILTS = (BOTH_WAYS * [0.2, 0.45, 0.9]).ravel()
_TRUST = np.array([0.25, 0.6, 1])  # in a prediction
# Covariates are scaled by earlier simulations alone, so the first few carry no tilt.
_UNTILTED = 4
_GRID = np.linspace(-FURTHEST, FURTHEST, 501)
# Convex, so interpolating it errs high, which can only lower the evidence.
_LOG_MOMENT = logsumexp(_GRID[:, None] * CELL_SCORES, axis=1) - np.log(CELLS)


class FixedBet(Bet):
    """That ranks fall in the cells with the chances in one of the rows of `chances`."""

    def __init__(self, stake: float, chances: Array) -> None:
        super().__init__(stake)
        self._log_ratios = np.log(CELLS * chances.reshape(-1, CELLS)).T
        self.wagers = self._log_ratios.shape[1]

    def log_gains(self, ranks: Ranks) -> Array:
        return np.asarray(self._log_ratios[ranks.cells])


class HistogramBet(Bet):
    """That ranks keep falling where they have so far."""

    def start(self, quantities: int, covariates: int) -> None:
        self._counts = np.zeros((quantities, _BINS))

    def log_gains(self, ranks: Ranks) -> Array:
        cells = ranks.cells[..., None]
        hit = (cells * _BINS // CELLS == np.arange(_BINS)) & (cells != UNUSED)
        counts = running_sums(self._counts, hit)
        self._counts, earlier = counts[-1], counts[:-1]
        in_bin = (earlier * hit).sum(axis=2) + _PRIOR_COUNT
        in_all = earlier.sum(axis=2) + _BINS * _PRIOR_COUNT
        return np.asarray(np.log(_BINS * in_bin / in_all)[..., None])


class CentreBet(Bet):
    """That a rank's score moves with its own fit's centre."""

    wagers = len(_TILTS)

    def start(self, quantities: int, covariates: int) -> None:
        self._scale = _Scaler(quantities)

    def log_gains(self, ranks: Ranks) -> Array:
        return _tilted(self._scale(ranks.centres), CELL_SCORES[ranks.cells], _TILTS)


class PredictionBet(Bet):
    """That a rank's score goes where the data alone predict."""

    wagers = len(_TRUST)

    def log_gains(self, ranks: Ranks) -> Array:
        return _tilted(np.nan_to_num(ranks.predicted), CELL_SCORES[ranks.cells], _TRUST)


class CovariateBet(Bet):
    """That a rank's score moves with one of the covariates that vary in the untilted simulations.

    Until those are past every wager stands at 1, so choosing among the covariates is no peeking.
    """

    def start(self, quantities: int, covariates: int) -> None:
        self._scale = _Scaler(covariates)
        self._first = np.empty((0, covariates))
        self._slots = max(1, min(covariates, MOST_COVARIATES))

    def log_gains(self, ranks: Ranks) -> Array:
        self._first = np.concatenate([self._first, ranks.covariates[:_UNTILTED]])[:_UNTILTED]
        scaled = self._scale(ranks.covariates)[:, first_varying(self._first)]
        scaled = np.pad(scaled, [(0, 0), (0, self._slots - scaled.shape[1])])
        gains = _tilted(scaled[:, None, :], CELL_SCORES[ranks.cells][..., None], _TILTS)
        return gains.reshape(*ranks.cells.shape, -1)

    def stakes(self) -> Array:
        count = max(1, len(first_varying(self._first)))
        active = np.repeat(np.arange(self._slots) < count, len(_TILTS))
        return np.asarray(self.stake * active / active.sum())


def _tilted(covariate: Array, scores: Array, tilts: Array) -> Array:
    """Log ratios of the wagers that the score moves with the covariate, on a new last axis."""
    tilt = covariate[..., None] * tilts
    return np.asarray(tilt * scores[..., None] - np.interp(tilt, _GRID, _LOG_MOMENT))


def running_sums(start: Array, steps: Array) -> Array:
    """The sum before each step, and after the last."""
    return np.cumsum(np.concatenate([start[None], steps]), axis=0)


class _Scaler:
    """Standardises each value by the mean and sd of the earlier ones in its column."""

    def __init__(self, columns: int) -> None:
        self._sums, self._rows = np.zeros((3, columns)), 0

    def __call__(self, values: Array) -> Array:
        known = np.isfinite(values)
        values = np.where(known, values, 0)
        with np.errstate(all="ignore"):
            sums = running_sums(self._sums, np.stack([known, values, values**2], axis=1))
            n, total, squares = sums[:-1].swapaxes(0, 1)
            scaled = (values - total / n) / np.sqrt((squares - total**2 / n) / (n - 1))
        tilted = self._rows + np.arange(len(values)) >= _UNTILTED
        self._sums, self._rows = sums[-1], self._rows + len(values)
        usable = known & np.isfinite(scaled) & tilted[:, None]
        return np.where(usable, np.clip(scaled, -FURTHEST, FURTHEST), 0)
