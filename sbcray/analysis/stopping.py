"""Follows the evidence through a study's simulations, to find where it may stop."""

from collections.abc import Sequence

import numpy as np

from sbcray.analysis.evidence import Evidence, overall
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
        self._evidence: Evidence | None = None

    def feed(self, table: RankTable) -> None:
        if self.stop is not None or not len(table.sims):
            return
        if self._evidence is None:
            ranked, known = ~np.isnan(table.truths[0]), ~np.isnan(table.covariates[0])
            ranked &= table.decisive
            if (ranked & ~table.tied[0]).any():
                ranked &= ~table.tied[0]
            self._variables = [v for v, has in zip(table.variables, ranked, strict=True) if has]
            self._labels = [c for c, has in zip(table.covariate_labels, known, strict=True) if has]
            self._evidence = Evidence(len(self._variables), len(self._labels))
        if not self._variables:
            return
        each = self._evidence.update(
            _columns(table.cells, table.variables, self._variables, UNUSED),
            _columns(table.centres, table.variables, self._variables, np.nan),
            _columns(table.covariates, table.covariate_labels, self._labels, np.nan),
        )
        path = overall(each)
        reached = np.flatnonzero(path >= -np.log(self.alpha))
        best = reached[0] if len(reached) else path.argmax()
        if path[best] > self.log_evidence:
            self.log_evidence, self.worst = float(path[best]), self._variables[each[best].argmax()]
        if len(reached):
            self.stop = int(table.sims[best])


def _columns(values: Array, have: Sequence[object], want: Sequence[object], fill: float) -> Array:
    position = {label: index for index, label in enumerate(have)}
    padded = np.column_stack([values, np.full(len(values), fill)])
    return np.asarray(padded[:, [position.get(label, -1) for label in want]])
