"""One job as its workers get it: what each reserves, and what each loads."""

from functools import cached_property
from typing import Any

import ray

from sbcray.execution.backlog import Backlog
from sbcray.execution.on_ray import idle_workers, local_ray
from sbcray.execution.on_ray.worker import Surroundings, Worker
from sbcray.jobs.job import Job
from sbcray.usercode import settings
from sbcray.usercode.fingerprint import reach
from sbcray.usercode.libraries import versions
from sbcray.usercode.shipping import pack

_Actor: Any = ray.remote(Worker)


class Assignment:
    """Making one needs no Ray, so a job that cannot be sent is refused before Ray starts."""

    def __init__(self, job: Job, backlog: Backlog) -> None:
        self.job, self.backlog = job, backlog
        self._cpus, self._gpus = job.backend.cpus, job.backend.gpus
        sizes = {"CPU": self._cpus, "GPU": self._gpus}
        self.needs = {kind: size for kind, size in sizes.items() if size}
        reached = reach(job)
        self._payload = pack(job, reached.named)
        libraries = sorted({*job.generator.libraries, *job.backend.libraries, *reached.libraries})
        self._versions = versions(["sbcray", *libraries])
        self._settings = settings.current(libraries)
        self._changed_settings = settings.changed(libraries)

    @property
    def needs_in_words(self) -> str:
        return (
            f'The backend "{self.job.name}" needs {self._cpus:g} CPUs and {self._gpus:g} GPUs for '
            "each worker"
        )

    def new_actor(self) -> Any:
        actor = idle_workers.take(self._kind) if self._reuses else None
        if actor is not None:
            return actor
        # On the user's own machine their count holds, and a resting worker must reserve nothing.
        cpus = 0 if self._private else self._cpus
        return _Actor.options(num_cpus=cpus, num_gpus=self._gpus).remote(*self._arguments)

    def load(self, actor: Any) -> Any:
        return actor.load.remote(self._shared_payload, self._versions, self._settings)

    def release(self, actor: Any) -> None:
        """For an actor that has loaded the job, and is idle."""
        if self._reuses:
            idle_workers.keep(actor, self._kind)
        else:
            ray.kill(actor)

    @cached_property
    def _private(self) -> bool:
        return local_ray.is_running()

    @property
    def _reuses(self) -> bool:
        return self._private and not self._gpus

    @cached_property
    def _shared_payload(self) -> Any:
        return ray.put(self._payload)

    @cached_property
    def _arguments(self) -> tuple[int, bool, Surroundings | None]:
        surroundings = Surroundings.here(local_ray.folder()) if self._private else None
        return max(1, int(self._cpus)), bool(self._gpus), surroundings

    @property
    def _kind(self) -> object:
        """Libraries disturb each other: after PyMC, importing a part of NumPyro can break it."""
        return self._arguments, self._versions, self._changed_settings
