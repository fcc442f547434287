"""Choosing where jobs run: in this process, in worker processes on this machine, or on Ray."""

from collections.abc import Collection, Generator, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain, starmap
from numbers import Real

from sbcray.errors import SBCError, logger, whole_number
from sbcray.execution.assignment import Assignment
from sbcray.execution.backlog import Backlog
from sbcray.execution.inline import run_inline
from sbcray.execution.machine import allowed_cores
from sbcray.execution.on_ray import presence
from sbcray.execution.pool import run_in_pool
from sbcray.execution.processes import Processes
from sbcray.execution.worker import Outfit
from sbcray.interfaces import Backend, Plugin
from sbcray.jobs.job import Job, Outcome
from sbcray.jobs.screening import ScreenJob

Work = Iterator[tuple[Job, Backlog]]
Steps = Generator[list[tuple[Job, Outcome]], None, None]
"""Outcomes as they come, and empty lists as time passes. Closing it stops the workers."""


class _Place(Enum):
    THIS_PROCESS = auto()
    PROCESSES = auto()
    RAY = auto()


# Processes were started as the study began, and have only to load the job.
_START_SECONDS = {_Place.PROCESSES: 0.1, _Place.RAY: 3}


@dataclass(frozen=True)
class Options:
    """How a run is carried out. None of it changes any number."""

    workers: int | None
    address: str | None
    timeout: float | None
    retry_failed: bool
    progress: bool
    may_stay: bool = False
    """Unless workers were asked for, this process does a short screen, or what cannot be sent."""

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

    @property
    def are_given(self) -> bool:
        """Whether the user asked for workers in some way."""
        return self.workers is not None or bool(self.address or self.timeout)


def start_workers(options: Options, generator: Plugin, backends: list[Backend], n: int) -> None:
    """Let this machine's workers import their libraries while the driver prepares the study."""
    if _place(options, backends) is not _Place.PROCESSES:
        return
    first = backends[0]
    count = min(n * len(backends), options.workers or int(allowed_cores() / first.cpus))
    libraries = [*generator.libraries, *first.libraries]
    # The user's own backend may mean to configure its libraries before they are imported.
    model = first.as_model()
    modules = ["sbcray.backends", *model.libraries] if model else []
    Processes().start_early(count, Outfit.of(first.cpus, first.gpus, libraries), modules)


def run_jobs(work: Work, options: Options, backends: Collection[Backend]) -> Steps:
    place = _place(options, backends)
    for job, backlog in work:
        may_stay = options.may_stay and not (options.are_given or job.backend.gpus)
        if place is _Place.THIS_PROCESS:
            yield from run_inline(job, backlog)
        elif may_stay and isinstance(job, ScreenJob):  # whose model this process has compiled
            yield from run_inline(job, backlog, _START_SECONDS[place])
        if not backlog:
            continue
        try:
            first = Assignment(job, backlog)
        except SBCError as error:
            if not may_stay:
                raise
            logger.warning("%s Meanwhile, this process does all the work.", error)
            yield from run_inline(job, backlog)
        else:
            run = _on_ray if place is _Place.RAY else _in_processes
            yield from run(first, starmap(Assignment, work), options)


def _place(options: Options, backends: Collection[Backend]) -> _Place:
    if options.workers == 0:
        return _Place.THIS_PROCESS
    needs_ray = options.address or options.timeout or any(backend.gpus for backend in backends)
    return _Place.RAY if needs_ray or presence.user_has_ray() else _Place.PROCESSES


def _in_processes(first: Assignment, rest: Iterator[Assignment], options: Options) -> Steps:
    with first.job.head_start():
        precompiled = map(_precompiled, chain([first], rest))
        yield from run_in_pool(Processes(), precompiled, options.workers, timeout=None)


def _precompiled(assignment: Assignment) -> Assignment:
    assignment.job.precompile()
    return assignment


def _on_ray(first: Assignment, rest: Iterator[Assignment], options: Options) -> Steps:
    from sbcray.execution.on_ray import actors, cluster  # Ray takes a while to import

    is_starting = cluster.starts_private(options.address)
    with (
        first.job.head_start() if is_starting else nullcontext(),
        cluster.connected(options.address),
    ):
        yield from run_in_pool(
            actors.Actors(), chain([first], rest), options.workers, options.timeout
        )
