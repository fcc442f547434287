"""A right model never holds its own truth impossible, so one case is proof."""

import numpy as np

from sbcray.analysis.checks.record import Statistic, Test
from sbcray.analysis.findings import Explanation, Fault
from sbcray.analysis.table import RankTable
from sbcray.interfaces import LOG_DENSITY

OUTSIDE_SUPPORT = Fault("the truth is outside the model's support", "recovery")


def _outside(table: RankTable, _: float) -> Statistic:
    is_density = np.array(table.names) == LOG_DENSITY
    count = (table.truths == -np.inf).sum(axis=0) * is_density
    return Statistic(np.where(count, 0.0, 1.0), count)


def _explain(table: RankTable, column: int, statistic: Statistic) -> Explanation:
    count, total = statistic.effects[column], table.counts[column].sum()
    return Explanation(OUTSIDE_SUPPORT, f" in {count:,} of {total:,} simulations")


SUPPORT = Test("support", 0, _outside, _explain, _explain)
