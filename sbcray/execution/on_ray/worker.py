"""The body of a Ray actor. It imports no numerical library until its threads are limited."""

import os
import socket
import sys
import tempfile
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sbcray.errors import SBCError, headline, with_traceback
from sbcray.execution.machine import GPU_VARIABLES, confine
from sbcray.usercode import settings
from sbcray.usercode.libraries import versions
from sbcray.usercode.local_code import local_modules

if TYPE_CHECKING:
    from sbcray.jobs.job import Job, Outcome, Task

_REST_SECONDS = 300


@dataclass(frozen=True)
class Surroundings:
    """What the calling process has now, and had not when its local Ray started."""

    folder: str
    path: list[str]
    environment: dict[str, str]

    @classmethod
    def here(cls, scratch: str) -> "Surroundings":
        """`scratch` takes temporary files, which a killed worker cannot remove itself."""
        rays_own = "RAY_", *GPU_VARIABLES
        environment = {k: v for k, v in os.environ.items() if not k.startswith(rays_own)}
        return cls(os.getcwd(), list(sys.path), environment | {"TMPDIR": scratch})

    def adopt(self) -> None:
        os.chdir(self.folder)
        sys.path[:0] = self.path
        os.environ.update(self.environment)
        tempfile.tempdir = None


class Worker:
    _job: "Job"

    def __init__(self, threads: int, has_gpu: bool, surroundings: Surroundings | None) -> None:
        if surroundings:
            surroundings.adopt()
        confine(threads, has_gpu)

    def where(self) -> tuple[str, str]:
        """This node's id and name. Answering at all shows that Ray found room for the worker."""
        import ray

        name = f"{socket.gethostname()} ({ray.util.get_node_ip_address()})"
        return ray.get_runtime_context().get_node_id(), name

    def load(
        self, payload: bytes, expected: dict[str, str], wanted: settings.Settings
    ) -> SBCError | None:
        from sbcray.jobs.job import check_worker
        from sbcray.usercode.shipping import unpack

        node = self.where()[1]
        for name, found in versions(expected).items():
            if found != expected[name]:
                return SBCError(
                    f"The node {node} has {name} version {found}, but this machine has "
                    f"{expected[name]}. Install the same version on every node, and restart "
                    "Python after an upgrade."
                )
        try:
            settings.adopt(wanted)
            self._settings = settings.changed()
            self._job = unpack(payload)
        except SBCError as error:
            return error
        except Exception as error:
            return SBCError(
                f"The node {node} cannot load the generator or backend: {headline(error)}. "
                "Every node needs the packages that they import."
            )
        try:
            self._job.setup()
            check_worker(self._job)
        except SBCError as error:
            error.add_note(f"On the node {node}.")
            return with_traceback(error)
        return None

    def rest(self) -> None:
        """Wait for another run, but give the memory back if none comes."""
        del self._job
        self._alarm = threading.Timer(_REST_SECONDS, os._exit, [0])
        self._alarm.daemon = True
        self._alarm.start()

    def wake(self) -> bool:
        """Whether it can serve another run: not with code or settings that the last one left."""
        self._alarm.cancel()
        imported = [module for module in local_modules() if module.__name__ != "__main__"]
        return not imported and settings.changed() == self._settings

    def run(self, tasks: "list[Task]", seconds: float) -> "Outcome":
        outcome = self._job.run(tasks, seconds)
        if outcome.error:
            with_traceback(outcome.error)
        return outcome
