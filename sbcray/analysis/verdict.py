"""One family-wise test over every quantity and backend, and what it lets one conclude."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from sbcray.analysis import power
from sbcray.analysis.findings import Finding
from sbcray.analysis.health import Health
from sbcray.analysis.stopping import SequentialTest
from sbcray.analysis.table import RankTable
from sbcray.analysis.tests import TESTS
from sbcray.analysis.tests.record import Statistic, Test
from sbcray.interfaces import LOG_DENSITY
from sbcray.values import Array

ALPHA = 0.05

Status = Literal["pass", "fail", "inconclusive"]


@dataclass(frozen=True)
class Verdict:
    """What the ranks show. A right model fails in at most 5% of studies.

    Attributes:
        status: "fail" if a test rejects; else "inconclusive" if there are `doubts`; else "pass".
        p_value: The smallest, corrected for the number of tests, quantities and backends.
        details: The `findings` as objects, worst first, with likely causes.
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

    @property
    def findings(self) -> pd.DataFrame:
        """A row for each rejected test, worst first."""
        columns = ["backend", "variable", "test", "p_value", "message"]
        rows = [[getattr(finding, column) for column in columns] for finding in self.details]
        return pd.DataFrame(rows, columns=columns).astype({"p_value": float})


def alpha_each(backends: int, stop_early: bool) -> float:
    """The false-alarm level is split between backends, and between early and final tests."""
    return ALPHA / (max(backends, 1) * (2 if stop_early else 1))


def judge(
    tables: Mapping[str, RankTable], health: Mapping[str, Health], stop_early: bool = False
) -> Verdict:
    """The verdict on each named backend's ranks, taken together."""
    alpha = alpha_each(len(tables), stop_early)
    findings: list[tuple[float, Finding]] = []
    suspects: list[tuple[float, str]] = []
    p_value, bias, scale = 1.0, 0.0, 1.0
    for backend, whole in tables.items():
        table = whole.tested
        if not table.variables:
            bias = scale = np.inf
            continue
        alpha_of_one = alpha / len(table.variables)
        statistics, final = _p_values(table, alpha_of_one)
        corrected = _after_stopping(final, whole, alpha) if stop_early else final
        p_value = min(p_value, float(corrected.min()))
        suspects += zip(final.min(axis=0), table.variables, strict=True)
        for row, column in np.argwhere(corrected <= ALPHA):
            found = float(corrected[row, column])
            finding = _finding(backend, table, column, TESTS[row], statistics[row], found)
            findings.append((final[row, column], finding))
        sizes = power.detectable(table, alpha_of_one)
        bias, scale = max(bias, sizes[0]), max(scale, sizes[1])

    doubts = _doubts(health, at_fault={finding.backend for _, finding in findings})
    status: Status = "fail" if findings else "inconclusive" if doubts else "pass"
    findings.sort(key=lambda pair: (pair[1].p_value, pair[0]))
    suspects.sort(key=lambda pair: pair[0])
    ranking = list(dict.fromkeys(variable for _, variable in suspects))
    return Verdict(status, p_value, [f for _, f in findings], doubts, bias, scale, ranking)


def _p_values(table: RankTable, alpha: float) -> tuple[list[Statistic], Array]:
    """Each test's statistic, and its row of corrected p-values. `alpha` is one quantity's."""
    statistics, corrected = [], []
    for test in TESTS:
        share = test.share * alpha / ALPHA
        statistic = test.statistic(table, share)
        statistics.append(statistic)
        p_values = statistic.p_values
        corrected.append(p_values / share if share else np.where(p_values, np.inf, 0))
    return statistics, np.array(corrected)


def _finding(
    backend: str, table: RankTable, column: int, test: Test, statistic: Statistic, p_value: float
) -> Finding:
    variable, name = table.variables[column], table.names[column]
    explain = test.explain_density if name == LOG_DENSITY else test.explain
    fault, size = explain(table, column, statistic)
    covariate = statistic.covariates[column] if statistic.covariates else None
    return Finding(
        backend, variable, name, test.name, p_value, fault, size, covariate, test.of_dependence
    )


def _doubts(health: Mapping[str, Health], at_fault: set[str]) -> list[str]:
    return [
        f'Backend "{backend}": {doubt}' if len(health) > 1 else doubt
        for backend, fits in (health or {"": Health(fits=0)}).items()
        for doubt in fits.doubts(found=backend in at_fault)
    ]


def _after_stopping(corrected: Array, table: RankTable, alpha: float) -> Array:
    """P-values that allow for the looks taken along the way.

    If the evidence called a stop, it decides, and the other tests only describe the fault.
    """
    sequential = SequentialTest(alpha)
    sequential.feed(table)
    if sequential.stop is None or sequential.worst not in table.tested.variables:
        return corrected
    p_value = min(ALPHA, np.exp(-sequential.log_evidence) * ALPHA / alpha)
    column = table.tested.variables.index(sequential.worst)
    row = corrected[:, column].argmin()
    corrected = np.where(corrected == 0, 0, np.maximum(corrected, p_value))
    corrected[row, column] = min(corrected[row, column], p_value)
    return corrected
