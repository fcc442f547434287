"""Tests of the joint ranks. Each of those is built so that its fault shifts it."""

from sbcray.analysis.checks.dependence import OVER_SHRUNK, UNDER_SHRUNK
from sbcray.analysis.checks.record import Statistic, Test
from sbcray.analysis.checks.uniformity import (
    LOCATION,
    SHIFTS,
    TOO_HIGH,
    TOO_LOW,
    TOO_NARROW,
    TOO_WIDE,
)
from sbcray.analysis.findings import Explanation, Fault
from sbcray.analysis.table import RankTable
from sbcray.ranking.joint import PAIR


def _correlation(of: str, vague: bool = False) -> tuple[Fault, Fault]:
    text = f"the posterior's correlation {of} is too"
    return Fault(f"{text} high", "rank_hist", vague), Fault(f"{text} low", "rank_hist", vague)


# For each kind: the fault where the truth ranks too low, and where too high.
_FAULTS = {
    PAIR: _correlation("between them"),
    "mean": (TOO_HIGH, TOO_LOW),
    "sd": (TOO_WIDE, TOO_NARROW),
    "slope": (UNDER_SHRUNK, OVER_SHRUNK),
    "together": _correlation("among the elements", vague=True),
    "neighbours": _correlation("of neighbouring elements", vague=True),
}


def _explain(table: RankTable, column: int, statistic: Statistic) -> Explanation:
    kind = table.members[table.variables[column]].kind
    fault = _FAULTS[kind][int(statistic.effects[column] > 0)]
    return Explanation(fault, "" if kind == PAIR or fault.vague else ", over all of the elements")


JOINT = Test("joint", 1, LOCATION.statistic, _explain, bets=(SHIFTS,))
POOLED = Test("pooled", 1, LOCATION.statistic, _explain, bets=(SHIFTS,))
