"""The body of a worker, in a process on this machine or in a Ray actor.

It imports no numerical library until its threads are limited.
"""

import os
import sys
import tempfile
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING

from sbcray.errors import SBCError, headline, with_traceback
from sbcray.execution.machine import GPU_VARIABLES, confinement
from sbcray.usercode import settings
from sbcray.usercode.libraries import versions
from sbcray.usercode.local_code import local_modules

if TYPE_CHECKING:
    from sbcray.jobs.job import Job, Outcome, Task

_REST_SECONDS = 300


@dataclass(frozen=True)
class Surroundings:
    """What the calling process has now, which its workers on this machine take over."""

    folder: str
    path: list[str]
    arguments: list[str]
    environment: dict[str, str]

    @classmethod
    def here(cls) -> "Surroundings":
        # pytest's variable changes with each test, which would then wait for new workers.
        left_out = "RAY_", *GPU_VARIABLES, "PYTEST_CURRENT_TEST"
        environment = {k: v for k, v in os.environ.items() if not k.startswith(left_out)}
        return cls(os.getcwd(), list(sys.path), list(sys.argv), environment)

    def adopt(self, scratch: str) -> None:
        """`scratch` takes temporary files, which a killed worker cannot remove itself."""
        os.chdir(self.folder)
        sys.path[:0], sys.argv = self.path, self.arguments
        os.environ.update(self.environment, TMPDIR=scratch)
        tempfile.tempdir = None


@dataclass(frozen=True)
class Outfit:
    """What a job needs of a worker, and the worker cannot shed afterwards.

    Attributes:
        versions: Those of sbcray and of each library that the job reaches.
        changed: For each of those, the settings that bear on it and are not at their defaults.
    """

    threads: int
    has_gpu: bool
    surroundings: Surroundings
    versions: dict[str, str]
    current: settings.Settings
    changed: dict[str, settings.Settings]

    @classmethod
    def of(cls, cpus: float, gpus: float, libraries: Iterable[str]) -> "Outfit":
        names = ["sbcray", *sorted(libraries)]
        changed = {name: settings.changed([name]) for name in names}
        reserved = max(1, int(cpus)), bool(gpus)
        return cls(
            *reserved, Surroundings.here(), versions(names), settings.current(names), changed
        )

    def serves(self, other: "Outfit") -> bool:
        """A worker may hold no library that the next job lacks, as PyMC can break NumPyro."""
        return (
            (self.threads, self.has_gpu) == (other.threads, other.has_gpu)
            and self.surroundings == other.surroundings
            and self.versions.items() <= other.versions.items()
            and all(self.changed[name] == other.changed[name] for name in self.changed)
        )


class Worker:
    """`home` has the driver's surroundings and a scratch folder, unless this is a cluster."""

    _job: "Job"

    def __init__(self, threads: int, has_gpu: bool, home: tuple[Surroundings, str] | None) -> None:
        if home:
            surroundings, scratch = home
            surroundings.adopt(scratch)
        os.environ.update(confinement(threads, has_gpu))
        self._is_remote = not home
        self._alarm: threading.Timer | None = None
        self._settings: settings.Settings | None = None

    def node_id(self) -> str:
        return "this machine"

    def node_name(self) -> str:
        return "this machine"

    def wake(self) -> str | None:
        """The worker's node, or None if its last job left code or settings behind."""
        if self._alarm:
            self._alarm.cancel()
        return None if self._is_spoiled() else self.node_id()

    def _is_spoiled(self) -> bool:
        if self._settings is None:
            return False
        imported = [module for module in local_modules() if module.__name__ != "__main__"]
        return bool(imported) or settings.changed() != self._settings

    def load(
        self, payload: bytes, expected: dict[str, str], wanted: settings.Settings
    ) -> SBCError | None:
        from sbcray.jobs.job import check_worker
        from sbcray.usercode.shipping import send_code_to_pools, unpack

        worker = f"The node {self.node_name()}" if self._is_remote else "A worker"
        for name, found in versions(expected).items():
            if found != expected[name]:
                return SBCError(
                    f"{worker} has {name} version {found}, but this process has "
                    f"{expected[name]}. Install the same version on every node, and restart "
                    "Python after an upgrade."
                )
        sys.modules["__main__"] = ModuleType("__main__")  # it stands for the user's script
        send_code_to_pools()
        try:
            settings.adopt(wanted)
            self._settings = settings.changed()
            self._job = unpack(payload)
        except SBCError as error:
            return error
        except Exception as error:
            return SBCError(
                f"{worker} cannot load the generator or backend: {headline(error)}. "
                "Every worker needs the packages that they import."
            )
        try:
            self._job.setup()
            check_worker(self._job)
        except SBCError as error:
            if self._is_remote:
                error.add_note(f"On the node {self.node_name()}.")
            return with_traceback(error)
        return None

    def run(self, tasks: "list[Task]", seconds: float) -> "Outcome":
        outcome = self._job.run(tasks, seconds)
        if outcome.error:
            with_traceback(outcome.error)
        return outcome

    def rest(self) -> None:
        """Wait for another run, but give the memory back if none comes."""
        vars(self).pop("_job", None)
        seconds = 1 if self._is_spoiled() else _REST_SECONDS
        self._alarm = threading.Timer(seconds, os._exit, [0])
        self._alarm.daemon = True
        self._alarm.start()
