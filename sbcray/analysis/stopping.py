"""Follows the evidence through a study's simulations, to find where it may stop."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from sbcray.analysis.checks.record import Ranks
from sbcray.analysis.evidence import Evidence, log_sum_exp
from sbcray.analysis.families import Family, families
from sbcray.analysis.table import RankTable
from sbcray.ranking.ranks import UNUSED
from sbcray.values import Array


class SequentialTest:
    """The evidence against one backend, fed in id order and in tables of any size.

    It follows the quantities and data items of the first simulation: a set that grew along the
    way would not be a fair bet. Those that are constant there are left to the final tests.

    Attributes:
        log_evidence: The highest so far. One over the evidence is a p-value at any time.
        worst: The quantity with the most evidence at that time.
        stop: The first simulation at which the evidence reached ``1 / alpha``, if it has.
    """

    def __init__(self, alpha: float) -> None:
        self.alpha = alpha
        self.log_evidence = 0.0
        self.worst: str | None = None
        self.stop: int | None = None
        self._followed: list[tuple[Family, Evidence]] | None = None

    def feed(self, table: RankTable) -> None:
        if self.stop is not None or not len(table.sims):
            return
        if self._followed is None:
            self._followed = _followed(table.rows(np.arange(1)))
        if not self._followed:
            return
        variables, by_family = [], []
        for family, evidence in self._followed:
            rows = table.joint if family.table.members else table
            ranks = _ranks(rows or table.columns(np.zeros(0, bool)), family.table)
            variables += family.table.variables
            by_family.append(evidence.update(ranks) + np.log(family.weights))
        each = np.hstack(by_family)
        path = log_sum_exp(each)  # a weighted mean of e-processes is one too
        reached = np.flatnonzero(path >= -np.log(self.alpha))
        best = reached[0] if len(reached) else path.argmax()
        if path[best] > self.log_evidence:
            self.log_evidence, self.worst = float(path[best]), variables[each[best].argmax()]
        if len(reached):
            self.stop = int(table.sims[best])


def _followed(first: RankTable) -> list[tuple[Family, Evidence]]:
    """From a table of the first simulation alone."""
    ranked = ~np.isnan(first.truths[0])
    ranked &= np.array([not first.stage.excuse(each) for each in first.quantities], dtype=bool)
    ranked &= ~first.of_prior  # such ranks do depend on the data, which some bets are on
    if (ranked & ~first.tied[0]).any():
        ranked &= ~first.tied[0]
    known = ~np.isnan(first.covariates[0])
    first = replace(
        first.columns(ranked),
        covariate_labels=list(compress(first.covariate_labels, known)),
        joint=first.joint and first.joint.columns(first.joint.cells[0] != UNUSED),
    )
    followed = []
    for family in families(first):
        sizes = len(family.table.variables), len(family.table.covariate_labels)
        followed.append((family, Evidence(family.tests, *sizes)))
    return followed


def _ranks(table: RankTable, like: RankTable) -> Ranks:
    return Ranks(
        _columns(table.cells, table.variables, like.variables, UNUSED),
        _columns(table.centres, table.variables, like.variables, np.nan),
        _columns(table.predicted, table.variables, like.variables, np.nan),
        _columns(table.covariates, table.covariate_labels, like.covariate_labels, np.nan),
    )


def _columns(values: Array, have: Sequence[object], want: Sequence[object], fill: float) -> Array:
    position = {label: index for index, label in enumerate(have)}
    padded = np.column_stack([values, np.full(len(values), fill)])
    return np.asarray(padded[:, [position.get(label, -1) for label in want]])
