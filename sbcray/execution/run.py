"""Filling one set of fits up to n: schedule what is missing, and write what comes back."""

from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass
from numbers import Real

import pyarrow.compute as pc

from sbcray.errors import SBCError, whole_number
from sbcray.execution.backlog import Backlog
from sbcray.execution.inline import run_inline
from sbcray.execution.monitors import EarlyStop, FirstErrors
from sbcray.execution.progress import Progress
from sbcray.execution.staleness import adding_versions
from sbcray.execution.task import Job, Outcome
from sbcray.store.reader import Reader
from sbcray.store.writer import Writer


@dataclass(frozen=True)
class Options:
    """How a run is carried out. None of it changes any number."""

    workers: int | None
    address: str | None
    timeout: float | None
    retry_failed: bool
    progress: bool
    small_inline: bool = False
    """Work stays in this process while it is small, unless another option needs workers."""

    def __post_init__(self) -> None:
        if self.workers is not None:
            whole_number(self.workers, "workers", least=0)
        if self.timeout is not None and not (isinstance(self.timeout, Real) and self.timeout > 0):
            raise SBCError(
                f"timeout must be a positive number of seconds, but is {self.timeout!r}."
            )
        if self.workers == 0 and (self.timeout or self.address):
            raise SBCError(
                "workers=0 runs the fits in this process, so it takes no timeout or address: "
                "only a worker can be stopped in the middle of a fit."
            )


def fill(
    jobs: list[Job],
    n: int,
    writer: Writer,
    options: Options,
    stop_alpha: float | None,
    versions: Mapping[str, dict[str, str]],
) -> dict[str, int]:
    """Each job's total: n, or fewer after an early stop. `versions` are today's, by job name."""
    totals = {}
    for job in jobs:
        with adding_versions(writer, job.fit_set, versions[job.name]):
            totals[job.name] = _fill(job, n, writer, options, stop_alpha)
    return totals


def _fill(job: Job, n: int, writer: Writer, options: Options, stop_alpha: float | None) -> int:
    """Fit what is missing of simulations 0..n-1. Returns n, or fewer after an early stop."""
    reader = Reader(writer.folder)
    fits, stats, covariates = reader.tables()
    ours = (pc.field("set") == job.fit_set) & (pc.field("sim") < n)
    fits = fits.filter(ours)
    status = dict(zip(fits["sim"].to_pylist(), fits["status"].to_pylist(), strict=True))
    failed = {sim for sim in status if status[sim] != "ok"}
    retried = failed if options.retry_failed else set()
    untried = [sim for sim in range(n) if sim not in status]
    stored = set(pc.unique(covariates["sim"]).to_pylist())
    backlog = Backlog(
        [*untried, *retried],
        lambda sim: reader.simulation(sim) if sim in stored else None,
        may_stop=bool(stop_alpha),
    )

    early = EarlyStop(stop_alpha, covariates, job.provisional) if stop_alpha else None
    if early:
        done = fits.filter(pc.field("status") == "ok") if retried else fits
        early.add(done, stats.filter(ours))
    del fits, stats, covariates

    if backlog and not (early and early.test.stop is not None):
        writer.replacing = bool(retried)
        # One finished fit in the store shows that the set-up works.
        first_errors = FirstErrors(job.name, [] if len(failed) < len(status) else untried, n)
        progress = Progress(
            job.label, n - len(backlog), n, len(failed - retried), options.progress, job.unit
        )
        with closing(progress), closing(_outcomes(job, backlog, options)) as outcomes:
            for outcome in outcomes:
                if outcome is None:
                    writer.add(None)
                    progress.update(0, 0)
                    continue
                for batch in first_errors.released(outcome.batch):
                    writer.add(batch)
                    if early:
                        early.add(batch.fits, batch.stats, batch.simulations)
                        progress.show_evidence(early.test.log_evidence, early.test.alpha)
                count = len(outcome.batch.fits)
                progress.update(count, count - outcome.batch.fits["error"].null_count)
                if outcome.error:
                    raise outcome.error
                if early and early.test.stop is not None:
                    break
        writer.flush()
    return early.test.stop + 1 if early and early.test.stop is not None else n


def _outcomes(
    job: Job, backlog: Backlog, options: Options
) -> Generator[Outcome | None, None, None]:
    unspecified = options.workers is None and not (options.address or options.timeout)
    if options.workers == 0 or (options.small_inline and unspecified and not job.backend.gpus):
        yield from run_inline(job, backlog, while_small=options.workers is None)
    if backlog:
        from sbcray.execution.on_ray.pool import run_on_ray  # Ray takes a while to import

        yield from run_on_ray(job, backlog, options.workers, options.address, options.timeout)
