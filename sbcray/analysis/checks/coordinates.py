"""A test for the screen alone: a truth's rank is independent of the other coordinates.

It sees a lost correlation. For fits it would not hold, since their ranks are marginal.
"""

import numpy as np

from sbcray.analysis.checks.dependence import strongest
from sbcray.analysis.checks.record import Statistic, Test
from sbcray.analysis.findings import Explanation, Fault
from sbcray.analysis.table import RankTable, varies

TRUTH = "truth"


def _statistic(table: RankTable, _: float) -> Statistic:
    names = np.array(table.names)
    of_prior = table.of_prior
    of_array = np.array([quantity.is_of_whole_array for quantity in table.quantities])
    # An array's mean and sd move with each of its elements.
    fixed = (names[:, None] != names) | ~(of_array[:, None] | of_array)
    allowed = fixed & (of_prior[:, None] == of_prior) & varies(table.truths)
    np.fill_diagonal(allowed, False)
    labels = [(label, TRUTH) for label in table.variables]
    return strongest(table.scores, table.truths, labels, allowed)


def _explain(table: RankTable, column: int, statistic: Statistic) -> Explanation:
    assert statistic.covariates
    other = table.quantities[table.variables.index(statistic.covariates[column][0])]
    text = f"the posterior depends on {other.shown} in the wrong way"
    fault = Fault(text, "dependence", partner=other.name)
    return Explanation(fault, f": the rank correlates with it at {statistic.effects[column]:.2f}")


COORDINATES = Test("coordinates", 0.25, _statistic, _explain)
