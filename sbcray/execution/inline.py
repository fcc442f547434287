"""Running a job in the calling process."""

import time
from collections.abc import Iterator

from sbcray.execution.backlog import Backlog, batch_seconds
from sbcray.execution.machine import allowed_cores
from sbcray.jobs.job import Job, Outcome

_RAY_START_SECONDS = 3
_PATIENCE_SECONDS = 2  # a run that may stop early often does so by then


def run_inline(job: Job, backlog: Backlog, while_small: bool = False) -> Iterator[Outcome]:
    """If `while_small`, it leaves the rest of the backlog once workers would finish that sooner."""
    started = time.monotonic()
    job.setup()
    ready = time.monotonic()
    while backlog:
        tasks = backlog.take(workers=1)
        outcome = job.run(tasks, batch_seconds(workers=1))
        backlog.done(tasks, outcome)
        yield outcome
        left = len(backlog) * (backlog.seconds_per_fit or 0)
        saved = left * (1 - 1 / allowed_cores()) - _RAY_START_SECONDS - (ready - started)
        if (
            while_small
            and time.monotonic() - ready > _PATIENCE_SECONDS
            and saved > job.compile_seconds
        ):
            return
