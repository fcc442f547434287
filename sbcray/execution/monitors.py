"""Reasons to end a run before its last fit: every fit fails, or the answer is already in."""

import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import bdtrc

from sbcray.analysis.health import MOST_LOST
from sbcray.analysis.stopping import SequentialTest
from sbcray.analysis.table import RANK_COLUMNS, RankTable, item_covariates, to_frame
from sbcray.errors import SBCError, error_kind
from sbcray.jobs.job import Job
from sbcray.store.batch import Batch
from sbcray.store.reader import joined

FIRST_FEW = 8
_BY_CHANCE = 0.001


class FirstErrors:
    """Holds failed fits back until it is clear that the fault is not in the set-up.

    The first few are taken by id: errors are quick, so they come first by the clock.
    """

    def __init__(self, name: str, untried: list[int], n: int) -> None:
        self._name = name
        first = untried[:FIRST_FEW]
        self._first = first if len(first) >= min(FIRST_FEW, max(n, 3)) else []
        self._errors: dict[int, str] = {}
        self._held: list[Batch] = []

    def released(self, batch: Batch) -> list[Batch]:
        if not self._first:
            return [batch]
        self._held.append(batch)
        self._errors |= zip(
            batch.fits["sim"].to_pylist(), batch.fits["error"].to_pylist(), strict=True
        )
        if all(self._errors.values()):
            if not all(sim in self._errors for sim in self._first):
                return []
            if len({error_kind(self._errors[sim]) for sim in self._first}) == 1:
                raise SBCError(
                    f'Backend "{self._name}": the first {len(self._first)} fits all failed in the '
                    f"same way, so the run was stopped.\n\n{self._errors[self._first[0]]}"
                )
        self._first = []
        return self._held


class EarlyStop:
    """Feeds fits to a `SequentialTest` in id order, whatever order they finish in."""

    def __init__(self, alpha: float, covariates: pa.Table, job: Job) -> None:
        self.test, self._job = SequentialTest(alpha), job
        self._unreliable = 0
        self._hopeless_at: int | None = None
        self._covariates, self._stats = [covariates], list[pa.Table]()
        self._fits: list[pa.Table] = []
        self._finished: set[int] = set()
        self._next = 0

    @property
    def stop(self) -> int | None:
        """The last simulation that counts."""
        return min(
            (at for at in (self.test.stop, self._hopeless_at) if at is not None), default=None
        )

    def add(self, fits: pa.Table, stats: pa.Table, simulations: pa.Table | None = None) -> None:
        self._finished.update(fits["sim"].to_pylist())
        self._fits.append(fits.select(["sim", "joint"]))
        self._stats.append(stats)
        if simulations is not None:
            self._covariates.append(simulations.select(self._covariates[0].column_names))
        if self._next not in self._finished:
            return
        while self._next in self._finished:
            self._finished.remove(self._next)
            self._next += 1
        fits, self._fits = self._split(self._fits)
        stats, self._stats = self._split(self._stats)
        covariates, self._covariates = self._split(self._covariates)
        ranks = to_frame(
            stats.select([name for name in stats.column_names if name in RANK_COLUMNS])
        )
        self.test.feed(RankTable.of(self._job.stage, ranks, item_covariates(covariates), fits))
        if self._job.gives_up:
            self._count_unreliable(stats)

    def _count_unreliable(self, stats: pa.Table) -> None:
        """Such fits climb every budget, so they are the slowest, and more would tell nothing."""
        for sim in sorted(set(stats.filter(stats["unreliable"])["sim"].to_pylist())):
            self._unreliable += 1
            is_plain = bdtrc(self._unreliable - 1, sim + 1, MOST_LOST) < _BY_CHANCE
            if is_plain and self._hopeless_at is None:
                self._hopeless_at = sim

    def _split(self, tables: list[pa.Table]) -> tuple[pa.Table, list[pa.Table]]:
        """The rows that are due, and the rest. Masks cost less per call than expressions."""
        rows = joined(tables)
        due = pc.less(rows["sim"], self._next)
        return rows.filter(due), [rows.filter(pc.invert(due))]
