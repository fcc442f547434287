"""One family-wise test over every quantity and backend, and what it lets one conclude."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from sbcray.analysis import dependence, uniformity
from sbcray.analysis.findings import Finding, explain
from sbcray.analysis.health import Health
from sbcray.analysis.stopping import Watch
from sbcray.analysis.table import RankTable
from sbcray.quantities import LOG_DENSITY
from sbcray.values import Array

LEVEL = 0.05

# Each test's share of the level. Most faults that "extremes" and "shape" see trip another too.
SHARES = {
    "location": 0.25, "scale": 0.15, "extremes": 0.1, "shape": 0.1, "shrinkage": 0.2, "data": 0.2,
}  # fmt: skip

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


def level_each(backends: int, stop_early: bool) -> float:
    """The 5% is split between backends, and between stopping early and the final tests."""
    return LEVEL / (max(backends, 1) * (2 if stop_early else 1))


def judge(
    tables: Mapping[str, RankTable], health: Mapping[str, Health], stop_early: bool = False
) -> Verdict:
    """The verdict on each named backend's ranks, taken together."""
    level = level_each(len(tables), stop_early)
    findings: list[tuple[float, Finding]] = []
    suspects: list[tuple[float, str]] = []
    p_value, bias, scale = 1.0, 0.0, 1.0
    for backend, whole in tables.items():
        table = whole.tested
        if not table.variables:
            bias = scale = np.inf
            continue
        tests = _Tests(table, level)
        corrected = _after_stopping(tests.p_values, whole, level) if stop_early else tests.p_values
        p_value = min(p_value, float(corrected.min()))
        suspects += zip(tests.p_values.min(axis=0), table.variables, strict=True)
        for row, column in np.argwhere(corrected <= LEVEL):
            finding = tests.finding(backend, row, column, float(corrected[row, column]))
            findings.append((tests.p_values[row, column], finding))
        sizes = tests.detectable()
        bias, scale = max(bias, sizes[0]), max(scale, sizes[1])

    at_fault = {finding.backend for _, finding in findings}
    doubts = [
        f'Backend "{backend}": {doubt}' if len(tables) > 1 else doubt
        for backend in tables
        for doubt in health[backend].doubts(found=backend in at_fault)
    ]
    doubts = doubts if tables else Health(fits=0).doubts(found=False)
    status: Status = "fail" if findings else "inconclusive" if doubts else "pass"
    findings.sort(key=lambda pair: (pair[1].p_value, pair[0]))
    suspects.sort(key=lambda pair: pair[0])
    ranking = list(dict.fromkeys(variable for _, variable in suspects))
    return Verdict(status, p_value, [f for _, f in findings], doubts, bias, scale, ranking)


class _Tests:
    """Corrected p-values, with a row for each test in `SHARES` and a last one for the support."""

    def __init__(self, table: RankTable, level: float) -> None:
        self.table = table
        counts, count = table.counts, len(table.variables)
        self.levels = {test: level * share / count for test, share in SHARES.items()}
        self._covariates: list[tuple[str, str]] = []
        unsigned = np.ones(count)
        found = {  # each test's effects and p-values
            "location": uniformity.score_test(counts, "location"),
            "scale": uniformity.score_test(counts, "scale"),
            "extremes": (unsigned, uniformity.extremes(counts)),
            "shape": (unsigned, uniformity.shape(counts, relevant=self.levels["shape"] / LEVEL)),
            "shrinkage": dependence.shrinkage(table.scores, table.centres),
            "data": self._data_test() or (unsigned, np.ones(count)),
        }
        corrected = [p * LEVEL / self.levels[test] for test, (_, p) in found.items()]
        # A right model never holds its own truth impossible, so one case is proof.
        outside = (table.truths == -np.inf).sum(axis=0) * (np.array(table.names) == LOG_DENSITY)
        self._tests = [*found, "support"]
        self._effects = np.array([*(effects for effects, _ in found.values()), outside])
        self.p_values: Array = np.array([*corrected, np.where(outside, 0, np.inf)])

    def _data_test(self) -> tuple[Array, Array] | None:
        """Each quantity's strongest correlation, corrected for the covariates that vary."""
        table, varying = self.table, np.flatnonzero(dependence.varies(self.table.covariates))
        if not len(varying):
            return None
        r, p = dependence.data(table.scores, table.covariates[:, varying])
        best = np.arange(len(r)), np.abs(r).argmax(axis=1)
        self._covariates = [table.covariate_labels[index] for index in varying[best[1]]]
        return r[best], np.minimum(p[best] * len(varying), 1)

    def detectable(self) -> tuple[float, float]:
        """For the quantity with the fewest ranks, and the one with the fewest draws to rank by."""
        max_ranks = self.table.max_ranks
        fits = np.count_nonzero(max_ranks, axis=0)
        if not fits.any():
            return np.inf, np.inf
        usual = fits >= fits.max() / 2  # where sizes vary, an array's last elements are rare
        typical = max_ranks.sum(axis=0) / np.maximum(fits, 1)
        fewest = max_ranks[:, np.where(usual, typical, np.inf).argmin()]
        fifths = np.quantile(fewest[fewest > 0], [0.1, 0.3, 0.5, 0.7, 0.9], method="lower")
        levels = self.levels["location"], self.levels["scale"]
        return uniformity.detectable(int(fits[usual].min()), tuple(fifths.tolist()), *levels)

    def finding(self, backend: str, row: int, column: int, p_value: float) -> Finding:
        test, table = self._tests[row], self.table
        covariate = self._covariates[column] if test == "data" and self._covariates else None
        fault, size = explain(table, column, test, self._effects[row, column], covariate)
        variable, name = table.variables[column], table.names[column]
        return Finding(backend, variable, name, test, p_value, fault, size, covariate)


def _after_stopping(corrected: Array, table: RankTable, level: float) -> Array:
    """P-values that allow for the looks taken along the way.

    If the evidence called a stop, it decides, and the other tests only describe the fault.
    """
    watch = Watch(level)
    watch.feed(table)
    if watch.stop is None or watch.worst not in table.tested.variables:
        return corrected
    p_value = min(LEVEL, np.exp(-watch.log_evidence) * LEVEL / level)
    column = table.tested.variables.index(watch.worst)
    row = corrected[:, column].argmin()
    corrected = np.where(corrected == 0, 0, np.maximum(corrected, p_value))
    corrected[row, column] = min(corrected[row, column], p_value)
    return corrected
