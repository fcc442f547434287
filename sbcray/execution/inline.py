"""Running a job in the calling process."""

import copy
import math
import time
from collections.abc import Iterator
from dataclasses import replace

from sbcray.execution.backlog import Backlog, batch_seconds
from sbcray.execution.machine import allowed_cores
from sbcray.jobs.job import Job, Outcome

_PATIENCE_SECONDS = 2  # a run that may stop early often does so by then


def run_inline(
    job: Job, backlog: Backlog, start_seconds: float = math.inf
) -> Iterator[list[tuple[Job, Outcome]]]:
    """It leaves the backlog once workers that take `start_seconds` would finish that sooner."""
    started = time.monotonic()
    # Copies, so that workers can still be sent the job without what `setup` opened.
    here = replace(job, generator=copy.copy(job.generator), backend=copy.copy(job.backend))
    here.setup()
    ready = time.monotonic()
    delay = start_seconds + (ready - started) + job.compile_seconds
    while backlog:
        tasks = backlog.take(workers=1)
        outcome = here.run(tasks, batch_seconds(workers=1))
        backlog.done(tasks, outcome)
        yield [(job, outcome)]
        saved = len(backlog) * (backlog.seconds_per_fit or 0) * (1 - 1 / allowed_cores())
        if saved > delay and time.monotonic() - ready > min(delay, _PATIENCE_SECONDS):
            return
