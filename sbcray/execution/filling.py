"""One set of fits on its way to n: what it lacks, and what is made of each outcome."""

import pyarrow.compute as pc

from sbcray.execution.backlog import Backlog
from sbcray.execution.monitors import EarlyStop, FirstErrors
from sbcray.execution.progress import Progress
from sbcray.jobs.job import Job, Outcome
from sbcray.store import migrations
from sbcray.store.batch import Batch
from sbcray.store.reader import Reader


class Filling:
    """
    Attributes:
        backlog: What the store lacks of simulations 0..n-1. Empty after an early stop.
        replaces: Whether some of those fits take the place of failed ones.
    """

    def __init__(
        self,
        job: Job,
        n: int,
        reader: Reader,
        stop_alpha: float | None,
        retry_failed: bool,
        progress: bool,
    ) -> None:
        fits, stats, covariates = reader.tables()
        ours = (pc.field("set") == job.fit_set) & (pc.field("sim") < n)
        fits = fits.filter(ours)
        status = dict(zip(fits["sim"].to_pylist(), fits["status"].to_pylist(), strict=True))
        failed = {sim for sim in status if status[sim] != "ok"}
        retried = failed if retry_failed else set()
        untried = [sim for sim in range(n) if sim not in status]
        stored = set(pc.unique(covariates["sim"]).to_pylist())

        self._n, self.replaces = n, bool(retried)
        self._early = EarlyStop(stop_alpha, covariates, job) if stop_alpha else None
        if self._early:
            done = fits.filter(pc.field("status") == "ok") if retried else fits
            self._early.add(done, migrations.stats_of(job.stage, stats.filter(ours)))
        self.backlog = Backlog(
            [*untried, *retried] if self._stop is None else [],
            lambda sim: reader.simulation(sim) if sim in stored else None,
            may_stop=bool(stop_alpha),
            block=job.block,
        )
        # One finished fit in the store shows that the set-up works.
        self._first_errors = FirstErrors(job.name, [] if len(failed) < len(status) else untried, n)
        show = progress and bool(self.backlog)
        self.progress = Progress(
            job.label, n - len(self.backlog), n, len(failed - retried), show, job.unit
        )

    @property
    def total(self) -> int:
        """n, or fewer after an early stop."""
        return self._n if self._stop is None else self._stop + 1

    @property
    def _stop(self) -> int | None:
        return self._early.stop if self._early else None

    def accepted(self, outcome: Outcome) -> list[Batch]:
        """The batches that may now be written."""
        batches = self._first_errors.released(outcome.batch)
        if self._early:
            for batch in batches:
                self._early.add(batch.fits, batch.stats, batch.simulations)
            self.progress.show_evidence(self._early.test.log_evidence, self._early.test.alpha)
        count = len(outcome.batch.fits)
        self.progress.update(count, count - outcome.batch.fits["error"].null_count)
        if self._stop is not None:
            self.backlog.abandon()
        return batches
