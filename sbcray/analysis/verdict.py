"""One family-wise test over every quantity and backend, and what it lets one conclude."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Literal

import numpy as np
import pandas as pd

from sbcray.analysis import power
from sbcray.analysis.checks.record import Statistic, Test
from sbcray.analysis.checks.uniformity import LOCATION
from sbcray.analysis.doubts import sentence
from sbcray.analysis.families import Family, families
from sbcray.analysis.findings import Finding
from sbcray.analysis.health import Health
from sbcray.analysis.stopping import SequentialTest
from sbcray.analysis.table import RankTable
from sbcray.errors import SBCError
from sbcray.interfaces import LOG_DENSITY
from sbcray.records import Cause, Diagnosis, Doubt
from sbcray.values import Array

ALPHA = 0.05
_LEAST_ALPHA = 1e-9

Status = Literal["pass", "fail", "inconclusive"]


@dataclass(frozen=True)
class Settings:
    """
    Attributes:
        alpha: The false-alarm level.
        stop_early: The run could stop early.
        share: The part of `alpha` that is this stage's, where a check has two.
    """

    alpha: float = ALPHA
    stop_early: bool = False
    share: float = 1

    def __post_init__(self) -> None:
        if not (isinstance(self.alpha, Real) and _LEAST_ALPHA <= self.alpha < 1):
            raise SBCError(f"alpha must lie between {_LEAST_ALPHA:g} and 1, but is {self.alpha!r}.")

    def alpha_each(self, backends: int) -> float:
        """It is split between backends, and between early and final tests."""
        return self.alpha * self.share / (max(backends, 1) * (2 if self.stop_early else 1))


@dataclass(frozen=True)
class Verdict:
    """What the ranks show. A right model fails in at most `alpha` of studies, 5% by default.

    Attributes:
        status: "fail" if a test rejects; else "inconclusive" if there are `doubts`; else "pass".
        p_value: The smallest, corrected for the number of tests, quantities and backends.
        details: The `findings` as objects, worst first.
        doubts: Why the fits prove little, and what to do. In a fail they may be the cause.
        detectable_bias: The shift, in posterior sd, that four studies in five would catch.
        detectable_scale: Likewise, the factor by which a posterior sd could be off.
    """

    status: Status
    p_value: float
    details: list[Finding] = field(repr=False)
    doubts: list[str] = field(repr=False)
    detectable_bias: float = field(repr=False)
    detectable_scale: float = field(repr=False)
    ranking: list[str] = field(repr=False)
    """Every tested quantity's label, the most suspect first."""

    causes: frozenset[Cause] = field(repr=False)
    """Those of the `doubts` that are about the truths or the screen, for code to read."""

    diagnosed: list[Diagnosis] = field(default_factory=list, repr=False)

    @property
    def diagnoses(self) -> pd.DataFrame:
        """A row for each distinct bug, likeliest first, with the part at fault and its line."""
        columns = ["backend", "variables", "part", "file", "line", "message"]
        rows = [[getattr(diagnosis, column) for column in columns] for diagnosis in self.diagnosed]
        frame = pd.DataFrame(rows, columns=columns, dtype=object)
        return frame.astype({"line": "Int64"})

    @property
    def findings(self) -> pd.DataFrame:
        """A row for each rejected test, worst first."""
        columns = ["backend", "variable", "test", "p_value", "message"]
        rows = [[getattr(finding, column) for column in columns] for finding in self.details]
        return pd.DataFrame(rows, columns=columns).astype({"p_value": float})


def judge(
    tables: Mapping[str, RankTable], health: Mapping[str, Health], settings: Settings | None = None
) -> Verdict:
    """The verdict on each named backend's ranks, taken together."""
    settings = settings or Settings()
    alpha = settings.alpha_each(len(tables))
    findings: list[tuple[float, Finding]] = []
    suspects: list[tuple[float, str]] = []
    detectable: list[tuple[float, float]] = []
    p_value = 1.0
    for backend, whole in tables.items():
        table = whole.tested
        if not table.variables:
            detectable.append((np.inf, np.inf))
            continue
        stopped = _stopped(whole, alpha) if settings.stop_early else None
        for family in families(table):
            statistics, final = _p_values(family, alpha, settings.alpha)
            corrected = _after(stopped, final, family.table, settings.alpha) if stopped else final
            p_value = min(p_value, float(corrected.min()))
            for row, column in np.argwhere(corrected <= settings.alpha):
                test, found = family.tests[row], float(corrected[row, column])
                finding = _finding(backend, family.table, column, test, statistics[row], found)
                findings.append((final[row, column], finding))
            if not family.table.members:
                suspects += zip(final.min(axis=0), family.table.variables, strict=True)
            if LOCATION in family.tests:
                detectable.append(power.detectable(family.table, alpha * family.unit_shares.min()))

    excuses = [tables[finding.backend].stage.excuse(finding.quantity) for _, finding in findings]
    fails = not all(excuses)
    excused: list[Doubt] = [] if fails else list(filter(None, excuses))
    of_truths = [doubt for table in tables.values() for doubt in table.stage.failed_truths]
    of_fits = _doubts(health, at_fault={finding.backend for _, finding in findings})
    doubts = list(dict.fromkeys([*map(sentence, excused), *of_fits, *map(sentence, of_truths)]))
    status: Status = "fail" if fails else "inconclusive" if doubts else "pass"
    findings.sort(key=lambda pair: (pair[1].p_value, pair[0]))
    suspects.sort(key=lambda pair: pair[0])
    ranking = list(dict.fromkeys(variable for _, variable in suspects))
    bias, scale = np.max(detectable or [(np.inf, np.inf)], axis=0).tolist()
    details = [finding for _, finding in findings]
    causes = frozenset(doubt.cause for doubt in excused + of_truths)
    return Verdict(status, p_value, details, doubts, bias, scale, ranking, causes)


def _p_values(family: Family, alpha: float, overall: float) -> tuple[list[Statistic], Array]:
    """Each test's statistic, and its p-values corrected from a backend's `alpha` to `overall`."""
    statistics, corrected = [], []
    for test in family.tests:
        shares = test.share * family.unit_shares * alpha / overall
        statistic = test.statistic(family.table, shares.max())
        statistics.append(statistic)
        p_values = statistic.p_values
        corrected.append(p_values / shares if test.share else np.where(p_values, np.inf, 0))
    return statistics, np.array(corrected)


def _finding(
    backend: str, table: RankTable, column: int, test: Test, statistic: Statistic, p_value: float
) -> Finding:
    quantity = table.quantities[column]
    explain = test.explain_density if quantity.name == LOG_DENSITY else test.explain
    fault, size = explain(table, column, statistic)
    covariate = statistic.covariates[column] if statistic.covariates else None
    return Finding(backend, quantity, test.name, p_value, fault, size, covariate)


def _doubts(health: Mapping[str, Health], at_fault: set[str]) -> list[str]:
    return [
        f'Backend "{backend}": {doubt}' if len(health) > 1 else doubt
        for backend, fits in (health or {"": Health(fits=0)}).items()
        for doubt in fits.doubts(found=backend in at_fault)
    ]


def _stopped(table: RankTable, alpha: float) -> SequentialTest | None:
    sequential = SequentialTest(alpha)
    sequential.feed(table)
    tested = {label for family in families(table.tested) for label in family.table.variables}
    return sequential if sequential.stop is not None and sequential.worst in tested else None


def _after(stopped: SequentialTest, final: Array, table: RankTable, overall: float) -> Array:
    """P-values that allow for the looks taken along the way.

    The evidence that called the stop decides, and the other tests only describe the fault.
    """
    p_value = min(overall, np.exp(-stopped.log_evidence) * overall / stopped.alpha)
    corrected = np.where(final == 0, 0, np.maximum(final, p_value))
    if stopped.worst in table.variables:
        column = table.variables.index(stopped.worst)
        row = final[:, column].argmin()
        corrected[row, column] = min(corrected[row, column], p_value)
    return corrected
