"""One job as its workers get it: what each reserves, and what each loads."""

from functools import cached_property

from sbcray.execution.backlog import Backlog
from sbcray.execution.worker import Outfit
from sbcray.jobs.job import Job
from sbcray.usercode.fingerprint import reach
from sbcray.usercode.shipping import pack


class Assignment:
    """Making one needs no engine, so a job that cannot be sent is refused before Ray starts."""

    def __init__(self, job: Job, backlog: Backlog) -> None:
        self.job, self.backlog = job, backlog
        backend, reached = job.backend, reach(job)
        sizes = {"CPU": backend.cpus, "GPU": backend.gpus}
        self.needs = {kind: size for kind, size in sizes.items() if size}
        self.payload = pack(job, reached)
        self._libraries = {*job.generator.libraries, *backend.libraries, *reached.libraries}

    @cached_property
    def outfit(self) -> Outfit:
        """Not made sooner, since starting Ray changes the surroundings."""
        return Outfit.of(self.job.backend.cpus, self.job.backend.gpus, self._libraries)

    @property
    def needs_in_words(self) -> str:
        return (
            f'The backend "{self.job.name}" needs {self.job.backend.cpus:g} CPUs and '
            f"{self.job.backend.gpus:g} GPUs for each worker"
        )
