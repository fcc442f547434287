"""Filling a stage's sets of fits up to n: schedule what is missing, and write what comes back."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from numbers import Real

import pyarrow.compute as pc

from sbcray.errors import SBCError, whole_number
from sbcray.execution import forked
from sbcray.execution.backlog import Backlog
from sbcray.execution.filling import Filling
from sbcray.execution.inline import run_inline
from sbcray.execution.on_ray import presence
from sbcray.execution.signals import raise_if_interrupted
from sbcray.jobs.job import Job, Outcome
from sbcray.store.batch import Batch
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
    fillings: dict[str, Filling] = {}
    written: set[int] = set()
    stack = ExitStack()

    def work() -> Iterator[tuple[Job, Backlog]]:
        """Each job reads the store when its turn comes, to find the simulations of those before."""
        for job in jobs:
            writer.flush()
            reader = Reader(writer.folder)
            filling = Filling(job, n, reader, stop_alpha, options.retry_failed, options.progress)
            fillings[job.name] = filling
            stack.enter_context(closing(filling.progress))
            if filling.backlog:
                writer.replacing = any(f.replaces and f.backlog.left for f in fillings.values())
                stack.enter_context(_adding_versions(writer, job.fit_set, versions[job.name]))
                yield job, filling.backlog

    with stack, closing(_outcomes(work(), options)) as steps:
        for outcomes in steps:
            raise_if_interrupted()
            for job, outcome in outcomes:
                for batch in fillings[job.name].accepted(outcome):
                    writer.add(_with_new_simulations(batch, written))
                if outcome.error:
                    raise outcome.error
            writer.add(None)
            for filling in fillings.values():
                filling.progress.tick(finished=not filling.backlog.left)
        writer.flush()
    return {name: filling.total for name, filling in fillings.items()}


@contextmanager
def _adding_versions(writer: Writer, key: str, today: dict[str, str]) -> Iterator[None]:
    """List today's versions beside a set's earlier ones, if the block adds fits to it."""
    before = writer.manifest
    listed = dict(before.sets[key].versions)
    for library, version in today.items():
        earlier = listed.get(library, version).split(", ")
        listed[library] = ", ".join(dict.fromkeys([*earlier, version]))
    extended = replace(before.sets[key], versions=listed)
    writer.manifest = replace(before, sets=before.sets | {key: extended})
    yield
    if writer.manifest.files == before.files:
        writer.manifest = replace(writer.manifest, sets=before.sets)


def _with_new_simulations(batch: Batch, written: set[int]) -> Batch:
    """Jobs that overlap may each draw a simulation that neither found in the store."""
    sims = batch.simulations["sim"]
    drawn = set(pc.unique(sims).to_pylist())
    repeated = drawn & written
    written |= drawn
    if not repeated:
        return batch
    return replace(batch, simulations=batch.simulations.filter(~pc.field("sim").isin(repeated)))


def _outcomes(
    work: Iterator[tuple[Job, Backlog]], options: Options
) -> Generator[list[tuple[Job, Outcome]], None, None]:
    """Outcomes as they come, and empty lists as time passes."""
    unspecified = options.workers is None and not (options.address or options.timeout)
    always_inline = options.workers == 0 or (unspecified and presence.inherited_ray())
    has_ray = presence.is_initialized() or presence.inherited_ray()
    wants_ray = has_ray or options.address or options.timeout or presence.address_in_environment()
    for job, backlog in work:
        if not (always_inline or wants_ray) and forked.suits(job):
            with closing(forked.run_forked(job, backlog, options.workers)) as steps:
                for outcomes in steps:
                    yield [(job, outcome) for outcome in outcomes]
        elif always_inline or (options.small_inline and unspecified and not job.backend.gpus):
            for outcome in run_inline(job, backlog, while_small=not always_inline):
                yield [(job, outcome)]
        if backlog:
            from sbcray.execution.on_ray.pool import run_on_ray  # Ray takes a while to import

            rest = chain([(job, backlog)], work)
            yield from run_on_ray(rest, options.workers, options.address, options.timeout)
