"""Tests that ranks are independent of the data, as they are for a right model.

Uniform ranks alone pass a fit that ignores its data: the prior is calibrated too.
"""

import numpy as np
from scipy.special import betainc

from sbcray.analysis.diagnostics import normal_scores
from sbcray.values import NUMBERS, Array

SUMMARIES = ("mean", "sd", "trend", "first_row", "last_row")

# With fewer ranks than this, ties among the cells can fake a perfect correlation.
FEWEST = 10


def summaries(item: Array) -> tuple[float, ...]:
    """A data item's `SUMMARIES`; NaN where it has none.

    The trend is the slope along the first axis, and exposes a fit that skips many rows. The first
    and last rows, less the mean, expose a loop that is off by one.
    """
    none = (np.nan,) * len(SUMMARIES)
    if item.dtype.kind not in NUMBERS or not item.size:
        return none
    if item.size == 1:
        return float(item.item()), *none[1:]
    with np.errstate(all="ignore"):
        mean = item.sum(dtype=np.float64) / item.size
        centred = (item - mean).reshape(len(item), -1)
        sd, rows = np.sqrt(np.square(centred).sum() / item.size), centred.sum(axis=1)
        trend = (rows * (np.arange(len(item)) - (len(item) - 1) / 2)).sum() / item.size
        return mean, sd, trend, rows[0] / centred.shape[1], rows[-1] / centred.shape[1]


def varies(covariates: Array) -> Array:
    """Which columns take more than one value, NaN aside."""
    highest = np.fmax.reduce(covariates, axis=0, initial=-np.inf)
    return np.asarray(highest > np.fmin.reduce(covariates, axis=0, initial=np.inf))


def scored(covariates: Array) -> Array:
    """Each column as normal scores, so that heavy tails do not matter. NaN becomes the middle."""
    if not covariates.size:
        return covariates
    scores = normal_scores(np.ascontiguousarray(covariates.T)).T
    missing = np.isnan(covariates)
    middle = np.where(missing, 0, scores).sum(axis=0) / np.maximum((~missing).sum(axis=0), 1)
    return np.where(missing, 0, scores - middle)


def shrinkage(scores: Array, centres: Array) -> tuple[Array, Array]:
    """Correlation and p-value of each quantity's rank scores with its own fits' centres.

    Both are shaped ``(simulation, quantity)``, and NaN where a quantity has no rank.
    """
    centres = np.where(np.isnan(scores), np.nan, centres)
    c = scored(centres) * varies(centres)
    z, n = _centred(scores)
    return _test((z * c).sum(axis=0), np.square(z).sum(axis=0), np.square(c).sum(axis=0), n)


def data(scores: Array, covariates: Array) -> tuple[Array, Array]:
    """Correlations and p-values, shaped ``(quantity, covariate)``."""
    c, used = scored(covariates), (~np.isnan(scores)).astype(float)
    z, n = _centred(scores)
    n = n[:, None]
    spread = used.T @ c**2 - (used.T @ c) ** 2 / np.maximum(n, 1)
    return _test(z.T @ c, np.square(z).sum(axis=0)[:, None], spread, n)


def _centred(scores: Array) -> tuple[Array, Array]:
    n = (~np.isnan(scores)).sum(axis=0)
    return np.nan_to_num(scores - np.nansum(scores, axis=0) / np.maximum(n, 1)), n


def _test(cross: Array, z_squares: Array, c_squares: Array, n: Array) -> tuple[Array, Array]:
    """Student's test of a correlation. The scores are all but normal, which it needs.

    Using their observed variance keeps a posterior that is merely too narrow from showing here.
    """
    testable = (n >= FEWEST) & (z_squares > 1e-9) & (c_squares > 1e-9)
    with np.errstate(all="ignore"):
        r = np.where(testable, np.clip(cross / np.sqrt(z_squares * c_squares), -1, 1), 0)
    return r, np.where(testable, betainc(np.maximum(n - 2, 1) / 2, 0.5, 1 - r**2), 1)
