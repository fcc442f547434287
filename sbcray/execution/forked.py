"""Running a job in forks of this process, which start at once and inherit what it has compiled.

Forks handle no fault. When one dies, its tasks go back, and Ray's pool takes over.
"""

import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Generator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path

from threadpoolctl import threadpool_limits

from sbcray.errors import SBCError, with_traceback
from sbcray.execution.backlog import Backlog, batch_seconds
from sbcray.execution.machine import allowed_cores, confine
from sbcray.jobs.job import Job, Outcome, Task, check_worker
from sbcray.usercode.fingerprint import reach
from sbcray.usercode.shipping import pack

# Others may keep threads or a GPU, which a fork lacks and would wait for.
_SAFE_LIBRARIES = {
    *("numpy", "scipy", "pandas", "pyarrow", "xarray"),
    *("stanli", "cmdstanpy", "pymc", "pytensor", "nutpie", "bambi", "formulae"),
}
_TICK_SECONDS = 0.1


def suits(job: Job) -> bool:
    is_main = threading.current_thread() is threading.main_thread()
    if sys.platform != "linux" or not is_main or multiprocessing.current_process().daemon:
        return False
    if job.backend.cpus != 1 or job.backend.gpus:
        return False
    reached = reach(job)
    libraries = {*job.generator.libraries, *job.backend.libraries, *reached.libraries}
    if reached.named or not libraries <= _SAFE_LIBRARIES:
        return False
    try:
        pack(job)  # Ray may have to take it over
    except SBCError:
        return False
    return True


def run_forked(
    job: Job, backlog: Backlog, workers: int | None
) -> Generator[list[Outcome], None, None]:
    """Yields outcomes as they come, and none as time passes. A death leaves some of the backlog."""
    job.precompile()
    if "pytensor.link.jax.dispatch" in sys.modules:  # PyTensor was set to compile with JAX
        return
    workers = workers or allowed_cores()
    forks: dict[Connection, _Fork] = {}
    with tempfile.TemporaryDirectory(prefix="sbcray-", ignore_cleanup_errors=True) as scratch:
        try:
            while backlog.left:
                if backlog and len(forks) < workers and all(f.tasks for f in forks.values()):
                    fork = _Fork(job, scratch)
                    forks[fork.pipe] = fork
                for fork in forks.values():
                    if backlog and not fork.tasks:
                        fork.send(backlog.take(workers), batch_seconds(workers))
                is_growing = backlog and len(forks) < workers
                answered = wait(forks, 0 if is_growing else _TICK_SECONDS)
                for fork in [fork for fork in forks.values() if fork.pipe in answered]:
                    outcome = fork.outcome()
                    backlog.done(fork.tasks, outcome)
                    fork.tasks = []
                    if backlog:  # before the outcome is written, so that it never waits
                        fork.send(backlog.take(workers), batch_seconds(workers))
                    yield [outcome]
                starts = [fork.last_start for fork in forks.values() if fork.tasks]
                backlog.running(time.monotonic() - min(starts, default=float("inf")))
                yield []
        except _Died:
            for fork in forks.values() if backlog.left else ():
                backlog.put_back(fork.tasks)
        finally:
            for fork in forks.values():
                fork.end()


class _Died(Exception):
    pass


class _Fork:
    def __init__(self, job: Job, scratch: str) -> None:
        self.tasks: list[Task] = []
        self.pipe, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("fork")
        self._process = context.Process(target=_serve, args=(job, theirs, scratch))
        with theirs, warnings.catch_warnings(action="ignore"):  # of threads that `suits` allows
            try:
                self._process.start()
            except OSError as error:  # no memory, or too many processes
                raise _Died from error

    def send(self, tasks: list[Task], seconds: float) -> None:
        self.tasks, self.last_start = tasks, time.monotonic() + seconds
        with suppress(OSError):  # `outcome` will find it dead
            self.pipe.send((tasks, seconds))

    def outcome(self) -> Outcome:
        try:
            answer: Outcome | SBCError = self.pipe.recv()
        except (EOFError, OSError) as error:
            raise _Died from error
        if isinstance(answer, SBCError):
            raise answer
        return answer

    def end(self) -> None:
        """With any program that its fit started."""
        assert self._process.pid
        self._process.kill()
        with suppress(ProcessLookupError):  # it had not made its group yet
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.join()
        self._process.close()
        self.pipe.close()


def _serve(job: Job, pipe: Connection, scratch: str) -> None:
    _detach(scratch)
    try:
        job.setup()
        check_worker(job)
    except SBCError as error:
        pipe.recv()
        pipe.send(with_traceback(error))
        return
    while True:
        outcome = job.run(*pipe.recv())
        if outcome.error:
            with_traceback(outcome.error)
        pipe.send(outcome)


def _detach(scratch: str) -> None:
    """As Ray's workers are: silent, deaf to Ctrl-C, on one thread, and first to be killed."""
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    for stream in (1, 2):
        os.dup2(sys.stdout.fileno(), stream)
    os.environ["TMPDIR"] = tempfile.tempdir = scratch
    confine(threads=1, has_gpu=False)
    threadpool_limits(1)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os.killpg(0, signal.SIGKILL)
