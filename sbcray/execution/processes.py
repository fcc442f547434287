"""Workers that are new processes on this machine.

None is a fork of the driver, whose open files, locks and threads it would then share. loky starts
them without importing the user's script again, so that needs no ``__main__`` guard.
"""

import atexit
import multiprocessing
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

from loky.backend import get_context

from sbcray.errors import SBCError
from sbcray.execution import guard, resting
from sbcray.execution.assignment import Assignment
from sbcray.execution.engine import Death, Headcount, Resources, room_beside
from sbcray.execution.machine import allowed_cores, confinement
from sbcray.execution.serving import serve
from sbcray.execution.worker import Outfit

_living: set["_Process"] = set()


class Processes:
    session = "processes"

    def __init__(self) -> None:
        self.machine: Resources | None = {"CPU": allowed_cores(), "GPU": 0}

    def start_early(self, count: int, outfit: Outfit, modules: Iterable[str]) -> None:
        """Have `count` workers at rest, of which the new ones import `modules` meanwhile."""
        suited = _living.intersection(resting.end_unsuited(self.session, outfit))
        for _ in range(count - sum(process.is_alive() for process in suited)):
            resting.keep(_Process(outfit, list(modules)), self.session, outfit)

    def start(self, assignment: Assignment) -> "_Process":
        return _Process(assignment.outfit, [])

    def shared(self, payload: bytes) -> bytes:
        return payload

    def answered(self, handles: Collection["_Process"], seconds: float) -> list["_Process"]:
        wait([handle.reply for handle in handles], seconds, FIRST_COMPLETED)
        # A dead worker's pipe stays open while its own children live, so its status is asked.
        return [handle for handle in handles if handle.reply.done() or not handle.is_alive()]

    def room(self, assignment: Assignment, count: Headcount) -> int:
        return room_beside(self.machine or {}, assignment, count)


class _Process:
    """One worker, its guard, and a thread that carries its calls so that the pool never blocks."""

    reply: Future[Any]

    def __init__(self, outfit: Outfit, modules: list[str]) -> None:
        self._scratch = tempfile.mkdtemp(prefix="sbcray-")
        self._guard = _guard_of(self._scratch)
        assert self._guard.stdin
        self.lifeline = self._guard.stdin
        pipe, theirs = multiprocessing.Pipe()
        self._process = get_context("loky").Process(
            target=serve,
            args=(theirs, self._guard.pid, self._scratch, outfit, modules),
            env=_start_variables() | confinement(outfit.threads, outfit.has_gpu),
            daemon=True,
        )
        with theirs, _allowed_children():
            self._process.start()
        self.lifeline.write(str(self._process.pid).encode())
        _living.add(self)
        self._calls: queue.SimpleQueue[tuple[Future[Any], Any] | None] = queue.SimpleQueue()
        threading.Thread(target=self._carry, args=[pipe], daemon=True).start()

    def _carry(self, pipe: "Connection[Any, Any]") -> None:
        with pipe:
            for reply, call in iter(self._calls.get, None):
                try:
                    pipe.send(call)
                    reply.set_result(pipe.recv())
                except Exception as error:
                    reply.set_exception(error)

    def is_alive(self) -> bool:
        return bool(self._process.is_alive())

    def call(self, method: str, *arguments: Any) -> None:
        self.reply = Future()
        self._calls.put((self.reply, (method, arguments)))

    def answer(self, node: str | None) -> Any:
        with suppress(EOFError, OSError):  # which includes the timeout
            answer, failure = self.reply.result(timeout=0)
            if failure:
                raise SBCError(f"A worker failed:\n{failure}")
            return answer
        self.kill()
        raise Death(f"The worker's exit status was {self._process.exitcode}.")

    def kill(self) -> None:
        self.lifeline.close()
        self._guard.wait()
        self._process.terminate()  # it may not have joined its guard's group yet
        self._process.join()
        self._calls.put(None)
        shutil.rmtree(self._scratch, ignore_errors=True)
        _living.discard(self)


def _start_variables() -> dict[str, str]:
    """All workers loop over a set alike, and no file in the working folder hides a module."""
    return {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0"), "PYTHONSAFEPATH": "1"}


@contextmanager
def _allowed_children() -> Iterator[None]:
    """A pool's processes may have none, lest those be orphaned. The guard sees to that."""
    this = multiprocessing.current_process()
    was_daemon, this.daemon = this.daemon, False
    try:
        yield
    finally:
        this.daemon = was_daemon


def _guard_of(scratch: str) -> "subprocess.Popen[bytes]":
    """It has a process group of its own, which Ctrl-C in a terminal does not reach."""
    return subprocess.Popen(
        [sys.executable, "-I", "-S", guard.__file__, scratch],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


@atexit.register
def _end_all() -> None:
    for process in list(_living):
        process.kill()


def _disown_all() -> None:
    """A fork of the driver must not keep the driver's workers alive."""
    while _living:
        _living.pop().lifeline.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown_all)
