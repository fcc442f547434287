"""An e-process against calibration, which may be looked at after every simulation.

Each bet multiplies its stake by the likelihood ratio of a rank under some fault. With a right
model no bet gains on average, so by Ville's inequality their weighted sum ever reaches 1 / alpha
with a chance of at most alpha.
"""

import numpy as np
from scipy.special import logsumexp

from sbcray.analysis import dependence
from sbcray.analysis.ranks import CELL_SCORES, CELLS, UNUSED, cell_probabilities
from sbcray.values import Array

_BOTH_WAYS = np.array([[-1], [1]])
_SHIFTS = (_BOTH_WAYS * [0.1, 0.2, 0.4, 0.8, 1.6]).ravel()
_SPREADS = np.array([0.3, 0.5, 0.7, 0.85, 1.2, 1.45, 2, 3])
_END_MASSES = np.array([[0.03], [0.1], [0.3]])
_TILTS = (_BOTH_WAYS * [0.2, 0.45, 0.9]).ravel()
_ENDS = np.isin(np.arange(CELLS), [0, CELLS - 1]) / 2
_CROSSED = cell_probabilities((_BOTH_WAYS * [0.4, 1.2]).ravel(), np.array([[0.6], [1.6]]))

_FIXED_BETS = [  # total stake, and the cells' chances under each fault
    (0.2, cell_probabilities(_SHIFTS, 1)),
    (0.2, cell_probabilities(0, _SPREADS)),
    (0.05, _CROSSED.reshape(-1, CELLS)),
    (0.1, (1 - _END_MASSES) / CELLS + _END_MASSES * _ENDS),
]
_HISTOGRAM_STAKE, _SHRINKAGE_STAKE, _DATA_STAKE = 0.05, 0.2, 0.2
_LOG_RATIOS = np.log(CELLS * np.concatenate([chances for _, chances in _FIXED_BETS])).T
_BINS, _PRIOR_COUNT = 10, 3

# Covariates are scaled by earlier simulations alone, so the first few carry no tilt.
_UNTILTED = 4
_CLIP = 2.5
_GRID = np.linspace(-_CLIP, _CLIP, 501)
# Convex, so interpolating it errs high, which can only lower the evidence.
_LOG_MOMENT = logsumexp(_GRID[:, None] * CELL_SCORES, axis=1) - np.log(CELLS)


class Evidence:
    """The running evidence of some quantities. Feed it simulations in id order."""

    def __init__(self, quantities: int, covariates: int) -> None:
        fixed = [np.full(len(chances), stake / len(chances)) for stake, chances in _FIXED_BETS]
        tilts = len(_TILTS)
        stakes = np.concatenate(
            [*fixed, [_HISTOGRAM_STAKE], np.full(tilts, _SHRINKAGE_STAKE / tilts)]
        )
        self._log_stakes = np.log(stakes)
        self._log_gains = np.zeros((quantities, len(stakes) + covariates * tilts))
        self._bins = np.zeros((quantities, _BINS))
        self._centres, self._covariates = _Scaler(quantities), _Scaler(covariates)
        self._first = np.empty((0, covariates))
        self.count = 0

    def update(self, cells: Array, centres: Array, covariates: Array) -> Array:
        """Each quantity's log evidence after each new simulation: ``(simulation, quantity)``.

        The result does not depend on how the simulations are split between calls.
        """
        self._first = np.concatenate([self._first, covariates[:_UNTILTED]])[:_UNTILTED]
        step = max(1, 500_000 // self._log_gains.size)
        blocks = [slice(start, start + step) for start in range(0, len(cells), step)]
        return np.concatenate([self._block(cells[b], centres[b], covariates[b]) for b in blocks])

    def _block(self, cells: Array, centres: Array, covariates: Array) -> Array:
        used, z = cells != UNUSED, CELL_SCORES[cells]
        tilted = (self.count + np.arange(len(cells)) >= _UNTILTED)[:, None]
        self.count += len(cells)
        centres = self._centres.scale(centres) * tilted
        covariates = self._covariates.scale(covariates) * tilted
        gains = np.concatenate(
            [
                _LOG_RATIOS[cells],
                self._histogram(cells, used)[..., None],
                _tilted(centres, z),
                _tilted(covariates[:, None, :], z[..., None]).reshape(*z.shape, -1),
            ],
            axis=2,
        )
        totals = _running(self._log_gains, gains * used[..., None])[1:]
        self._log_gains = totals[-1]
        return _log_sum_exp(totals + self._stakes())

    def _stakes(self) -> Array:
        # The data's stake goes to covariates that vary in the untilted simulations: until those
        # are past, every such bet stands at 1, so choosing among them is no peeking.
        active = dependence.varies(self._first)
        active = np.repeat(active if active.any() else ~active, len(_TILTS))
        if not len(active):
            return np.asarray(self._log_stakes - np.log(1 - _DATA_STAKE))
        return np.append(
            self._log_stakes, np.where(active, np.log(_DATA_STAKE / active.sum()), -np.inf)
        )

    def _histogram(self, cells: Array, used: Array) -> Array:
        """The bet that ranks keep falling where they have so far."""
        hit = (cells[..., None] * _BINS // CELLS == np.arange(_BINS)) & used[..., None]
        counts = _running(self._bins, hit)
        self._bins, earlier = counts[-1], counts[:-1]
        seen = (earlier * hit).sum(axis=2) + _PRIOR_COUNT
        return np.asarray(np.log(_BINS * seen / (earlier.sum(axis=2) + _BINS * _PRIOR_COUNT)))


def overall(log_evidence: Array) -> Array:
    """The log of the mean evidence over quantities, itself an e-process."""
    return np.asarray(_log_sum_exp(log_evidence) - np.log(log_evidence.shape[-1]))


def _log_sum_exp(values: Array) -> Array:
    """Over the last axis. SciPy's takes five times as long, and this is the hot spot."""
    top = values.max(axis=-1, keepdims=True)
    # Far below the top a term adds nothing, and exp is slow where it underflows.
    terms = np.exp(np.maximum(values - top, -60))
    return np.asarray(top[..., 0] + np.log(terms.sum(axis=-1)))


def _tilted(covariate: Array, z: Array) -> Array:
    """Log ratios of the bets that the score moves with the covariate, on a new last axis."""
    tilt = covariate[..., None] * _TILTS
    return np.asarray(tilt * z[..., None] - np.interp(tilt, _GRID, _LOG_MOMENT))


def _running(start: Array, steps: Array) -> Array:
    """The sum before each step, and after the last."""
    return np.cumsum(np.concatenate([start[None], steps]), axis=0)


class _Scaler:
    """Standardises each value by the mean and sd of the earlier ones in its column."""

    def __init__(self, columns: int) -> None:
        self._sums = np.zeros((3, columns))

    def scale(self, values: Array) -> Array:
        known = np.isfinite(values)
        values = np.where(known, values, 0)
        with np.errstate(all="ignore"):
            sums = _running(self._sums, np.stack([known, values, values**2], axis=1))
            self._sums, (n, total, squares) = sums[-1], sums[:-1].swapaxes(0, 1)
            scaled = (values - total / n) / np.sqrt((squares - total**2 / n) / (n - 1))
        return np.where(known & np.isfinite(scaled), np.clip(scaled, -_CLIP, _CLIP), 0)
