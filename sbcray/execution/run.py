"""Filling a stage's sets of fits up to n: schedule what is missing, and write what comes back."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import pyarrow.compute as pc

from sbcray.execution.backlog import Backlog
from sbcray.execution.dispatch import Options, run_jobs
from sbcray.execution.filling import Filling
from sbcray.execution.signals import raise_if_interrupted
from sbcray.jobs.job import Job
from sbcray.store.batch import Batch
from sbcray.store.reader import Reader
from sbcray.store.writer import Writer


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

    backends = [job.backend for job in jobs]
    with stack, closing(run_jobs(work(), options, backends)) as steps:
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
