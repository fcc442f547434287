"""Tests of exact probabilities, which say more than the ranks that are drawn from them.

The ideas are those of Modrák, Stroppel and Bürkner, arXiv 2508.11814. Each test here asks whether
tilting the probabilities would make the truths likelier.
"""

import numpy as np
from scipy.special import logsumexp, ndtr

from sbcray.analysis.checks.record import Statistic, Test
from sbcray.analysis.checks.uniformity import SHIFTS, SPREADS
from sbcray.analysis.findings import Explanation, Fault
from sbcray.analysis.table import RankTable
from sbcray.values import Array

_TILTS = np.geomspace(0.005, 20, 40)
_LEAST_CHANCE = 1e-12
_CLIPPED_LOG = -5  # so that no one surprise decides the test of confidence


def _tilted(chances: Array, truths: Array, direction: Array) -> float:
    """The signed root of twice the log likelihood gained by multiplying by exp(tilt * direction).

    Unlike a plain z-score it is close to normal even where events are rare. Half of one step is
    taken off the statistic, which is discrete.
    """
    centred = direction - (chances * direction).sum(axis=1, keepdims=True)
    total = centred[np.arange(len(truths)), truths].sum()
    reduced = max(0, abs(total) - np.ptp(direction, axis=1).max(initial=0) / 2)
    tilts = np.sign(total) * _TILTS
    gains = [abs(t) * reduced - logsumexp(t * centred, axis=1, b=chances).sum() for t in tilts]
    return float(np.sign(total) * np.sqrt(2 * max(0, *gains)))


def _known(table: RankTable, column: int) -> tuple[Array, Array]:
    chances = table.chances[table.variables[column]]
    rows = chances.any(axis=1)
    return np.maximum(chances[rows], _LEAST_CHANCE), table.truths[rows, column].astype(int)


def _excesses(table: RankTable, column: int) -> dict[int, float]:
    """For each value, a z-score of how much more often it comes than its probabilities say."""
    chances, truths = _known(table, column)
    counts = np.array(table.outcomes.get(table.variables[column], ()))
    found = {}
    for value in [1] if chances.shape[1] == 2 else range(chances.shape[1]):
        p = np.minimum(chances[:, value], 1 - _LEAST_CHANCE)
        is_value = (truths == value).astype(int)
        z = _tilted(np.column_stack([1 - p, p]), is_value, np.array([[0, 1]]))
        found[value] = _with_prior(z, p, counts[value : value + 1].sum(), counts.sum())
    return found


def _with_prior(z: float, p: Array, count: int, total: int) -> float:
    """Joined to a z-score of the prior less the mean of `p`, which is independent of it.

    The prior is known from `count` of `total` other simulations.
    """
    if min(count, total - count) < 10 or not len(p):
        return z
    prior, within = count / total, (p * (1 - p)).mean()
    # The first is what a right model implies, and allows for rare data that have not come yet.
    between = max(prior * (1 - prior) - within, np.square(p - prior).mean())
    sds = np.sqrt([within / len(p), between / len(p) + prior * (1 - prior) / total])
    scores = np.array([z, (prior - p.mean()) / sds[1]])
    # Near-certain probabilities make the first sd tiny, but leave its statistic nothing to show.
    weights = 1 / np.maximum(sds, sds[1] / 2)
    return float(weights @ scores / np.linalg.norm(weights))


def _probability_statistic(table: RankTable, _: float) -> Statistic:
    p_values, values = [], []
    for column in range(len(table.variables)):
        excesses = _excesses(table, column)
        value = max(excesses, key=lambda value: abs(excesses[value]))
        p_values.append(min(1, 2 * ndtr(-abs(excesses[value])) * len(excesses)))
        values.append(np.copysign(value + 1, excesses[value]))
    return Statistic(np.array(p_values), np.array(values))


def _explain_probability(table: RankTable, column: int, statistic: Statistic) -> Explanation:
    value, is_low = int(abs(statistic.effects[column])) - 1, statistic.effects[column] > 0
    chances, truths = _known(table, column)
    fault = Fault(f"the probability of {value} is too {'low' if is_low else 'high'}", "reliability")
    counts = np.array(table.outcomes.get(table.variables[column], ()))
    share = ((truths == value).sum() + counts[value : value + 1].sum()) / (
        len(truths) + counts.sum()
    )
    return Explanation(
        fault, f": it averages {chances[:, value].mean():.2g}, and {share:.2g} is right"
    )


PROBABILITY = Test(
    "probability", 0.45, _probability_statistic, _explain_probability, bets=(SHIFTS,)
)

OVERCONFIDENT = Fault("the probabilities are too near 0 and 1", "reliability")
UNDERCONFIDENT = Fault("the probabilities are too far from 0 and 1", "reliability")


def _confidence_statistic(table: RankTable, _: float) -> Statistic:
    """A tilt by the log probability is a change of temperature."""
    scores = []
    for column in range(len(table.variables)):
        chances, truths = _known(table, column)
        scores.append(_tilted(chances, truths, np.maximum(np.log(chances), _CLIPPED_LOG)))
    return Statistic(2 * ndtr(-np.abs(scores)), np.array(scores))


def _explain_confidence(table: RankTable, column: int, statistic: Statistic) -> Explanation:
    return Explanation(UNDERCONFIDENT if statistic.effects[column] > 0 else OVERCONFIDENT)


CONFIDENCE = Test("confidence", 0.25, _confidence_statistic, _explain_confidence, bets=(SPREADS,))
