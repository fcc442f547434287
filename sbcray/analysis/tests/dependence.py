"""Tests that ranks are independent of the data, as they are for a right model.

Uniform ranks alone pass a fit that ignores its data: the prior is calibrated too.
"""

from functools import partial

import numpy as np
from scipy.special import betainc

from sbcray.analysis.findings import Explanation, Fault
from sbcray.analysis.table import RankTable, varies
from sbcray.analysis.tests.bets import CentreBet, CovariateBet
from sbcray.analysis.tests.record import Statistic, Test
from sbcray.ranking.diagnostics import normal_scores
from sbcray.values import Array

# With fewer ranks than this, ties among the cells can fake a perfect correlation.
FEWEST = 10


def scored(covariates: Array) -> Array:
    """Each column as normal scores, so that heavy tails do not matter. NaN becomes the middle."""
    if not covariates.size:
        return covariates
    scores = normal_scores(np.ascontiguousarray(covariates.T)).T
    missing = np.isnan(covariates)
    middle = np.where(missing, 0, scores).sum(axis=0) / np.maximum((~missing).sum(axis=0), 1)
    return np.where(missing, 0, scores - middle)


def _shrinkage_statistic(table: RankTable, _: float) -> Statistic:
    """The correlation of each quantity's rank scores with its own fits' centres."""
    centres = np.where(np.isnan(table.scores), np.nan, table.centres)
    c = scored(centres) * varies(centres)
    z, n = _centred(table.scores)
    r, p = _test((z * c).sum(axis=0), np.square(z).sum(axis=0), np.square(c).sum(axis=0), n)
    return Statistic(p, r)


OVER_SHRUNK = Fault(
    "the posterior is shrunk more than the generator's prior implies",
    "a prior stated twice or tighter than the generator's, or data that count for too little",
    "dependence",
)
UNDER_SHRUNK = Fault(
    "the posterior is shrunk less than the generator's prior implies",
    "a prior that is missing or wider than the generator's, or data counted twice",
    "dependence",
)


def _explain_shrinkage(table: RankTable, column: int, statistic: Statistic) -> Explanation:
    r = statistic.effects[column]
    size = f": rank and centre correlate at {r:.2f}"
    return Explanation(OVER_SHRUNK if r > 0 else UNDER_SHRUNK, size)


SHRINKAGE = Test(
    "shrinkage",
    share=0.2,
    statistic=_shrinkage_statistic,
    explain=_explain_shrinkage,
    bets=(partial(CentreBet, 0.2),),
    of_dependence=True,
)


def strongest(
    scores: Array, covariates: Array, labels: list[tuple[str, str]], allowed: Array
) -> Statistic:
    """Each quantity's strongest correlation, corrected for the covariates that it is `allowed`."""
    count = len(allowed)
    used = np.flatnonzero(allowed.any(axis=0))
    if not len(used):
        return Statistic(np.ones(count), np.zeros(count))
    allowed = allowed[:, used]
    r, p = _correlations(scores, covariates[:, used])
    rows, best = np.arange(count), np.where(allowed, np.abs(r), -1).argmax(axis=1)
    p_values = np.where(allowed.any(axis=1), np.minimum(p[rows, best] * allowed.sum(axis=1), 1), 1)
    return Statistic(p_values, r[rows, best], [labels[index] for index in used[best]])


def _data_statistic(table: RankTable, _: float) -> Statistic:
    # The truth made the data, so its place under the prior alone does depend on them.
    allowed = ~table.of_prior[:, None] & varies(table.covariates)
    return strongest(table.scores, table.covariates, table.covariate_labels, allowed)


def _explain_data(table: RankTable, column: int, statistic: Statistic) -> Explanation:
    assert statistic.covariates
    item, covariate = statistic.covariates[column]
    fault = Fault(
        f'the fit ignores or misuses the data item "{item}"',
        "a parameter or observations left out of the likelihood, or a prior unlike the generator's",
        "dependence",
    )
    r = statistic.effects[column]
    return Explanation(fault, f": the rank correlates with its {in_words(covariate)} at {r:.2f}")


DATA = Test(
    "data",
    share=0.2,
    statistic=_data_statistic,
    explain=_explain_data,
    bets=(partial(CovariateBet, 0.2),),
    of_dependence=True,
)


def in_words(covariate: str) -> str:
    return covariate.replace("_", " ")


def _correlations(scores: Array, covariates: Array) -> tuple[Array, Array]:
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
