"""Tests that ranks are independent of the data, as they are for a right model.

Uniform ranks alone pass a fit that ignores its data: the prior is calibrated too.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import betainc

from sbcray.analysis.checks.bets import CentreBet, CovariateBet, PredictionBet
from sbcray.analysis.checks.record import Statistic, Test
from sbcray.analysis.findings import Explanation, Fault
from sbcray.analysis.table import RankTable, first_varying, varies
from sbcray.ranking.diagnostics import normal_scores
from sbcray.values import Array

# With fewer ranks than this, ties among the cells can fake a perfect correlation.
FEWEST = 10
PREDICTION = "", "prediction"
_LEARNED_SHARE = 0.5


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
    r, p = _paired(table.scores, table.centres, FEWEST)
    return Statistic(p, r)


def rank_correlations(first: Array, second: Array) -> tuple[Array, Array]:
    """Of each column with its like, and p-values. Neither may have many ties."""
    return _paired(np.where(np.isnan(first), np.nan, scored(first)), second, fewest=5)


def _paired(scores: Array, covariates: Array, fewest: int) -> tuple[Array, Array]:
    covariates = np.where(np.isnan(scores), np.nan, covariates)
    c = scored(covariates) * varies(covariates)
    z, n = _centred(scores)
    squares = np.square(z).sum(axis=0), np.square(c).sum(axis=0)
    return _test((z * c).sum(axis=0), *squares, n, fewest=fewest)


OVER_SHRUNK = Fault("the posterior is shrunk more than the generator's prior implies", "dependence")
UNDER_SHRUNK = Fault(
    "the posterior is shrunk less than the generator's prior implies", "dependence"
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
    bets=(CentreBet(0.2),),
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
    """The stronger of two: the trend with the prediction, and with the items' fixed summaries."""
    # The truth made the data, so its place under the prior alone does depend on them.
    tested = np.isin(np.arange(len(table.covariate_labels)), first_varying(table.covariates))
    allowed = ~table.of_prior[:, None] & tested
    fixed = strongest(table.scores, table.covariates, table.covariate_labels, allowed)
    r, p = _trends_with_prediction(table)
    share = np.where(np.isnan(p), 0, _LEARNED_SHARE)
    with np.errstate(all="ignore"):
        p_fixed, p_learned = fixed.p_values / (1 - share), p / share
    # A summary points more sharply, so it is named wherever it explains about as much.
    learned = (p_learned < p_fixed) & (np.abs(fixed.effects) < 0.75 * r)
    labels = fixed.covariates or [PREDICTION] * len(r)
    return Statistic(
        np.minimum(np.fmin(p_fixed, p_learned), 1),
        np.where(learned, r, fixed.effects),
        [PREDICTION if wins else label for wins, label in zip(learned, labels, strict=True)],
    )


def _trends_with_prediction(table: RankTable) -> tuple[Array, Array]:
    """Correlations about 0, and one-sided p-values. Those are NaN where nothing was predicted.

    Nothing is centred or scored, since a prediction may have been learned from earlier rows.
    """
    known = ~np.isnan(table.scores + table.predicted) & ~table.of_prior
    z, c = np.where(known, table.scores, 0), np.where(known, table.predicted, 0)
    squares, n = (np.square(z).sum(axis=0), np.square(c).sum(axis=0)), known.sum(axis=0)
    r, p = _test((z * c).sum(axis=0), *squares, n, estimated=1)
    return r, np.where(n >= FEWEST, np.where(r > 0, p / 2, 1), np.nan)


def _explain_data(table: RankTable, column: int, statistic: Statistic) -> Explanation:
    assert statistic.covariates
    (item, covariate), r = statistic.covariates[column], statistic.effects[column]
    if (item, covariate) == PREDICTION:
        items = table.informants[table.variables[column]]
        text = f"the posterior's error can be predicted from {the_items(items)}"
        fault = Fault(text, "dependence", vague=True, items=items)
        return Explanation(fault, f": rank and prediction correlate at {r:.2f}")
    fault = Fault(f"the fit ignores or misuses {the_items([item])}", "dependence", items=(item,))
    return Explanation(fault, f": the rank correlates with its {in_words(covariate)} at {r:.2f}")


DATA = Test(
    "data",
    share=0.2,
    statistic=_data_statistic,
    explain=_explain_data,
    bets=(CovariateBet(0.1), PredictionBet(0.1)),
)


def the_items(items: Sequence[str]) -> str:
    names = " and ".join(f'"{item}"' for item in items)
    return f"the data item{'s' * (len(items) > 1)} {names}"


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


def _test(
    cross: Array,
    z_squares: Array,
    c_squares: Array,
    n: Array,
    estimated: int = 2,
    fewest: int = FEWEST,
) -> tuple[Array, Array]:
    """Student's test of a correlation. The scores are all but normal, which it needs.

    Using their observed variance keeps a posterior that is merely too narrow from showing here.
    """
    testable = (n >= fewest) & (z_squares > 1e-9) & (c_squares > 1e-9)
    with np.errstate(all="ignore"):
        r = np.where(testable, np.clip(cross / np.sqrt(z_squares * c_squares), -1, 1), 0)
    return r, np.where(testable, betainc(np.maximum(n - estimated, 1) / 2, 0.5, 1 - r**2), 1)
