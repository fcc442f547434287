"""Running a job on Ray actors, through crashes, hangs and lost nodes."""

import math
import time
from collections.abc import Generator
from contextlib import nullcontext
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import ray
from ray.exceptions import ActorUnavailableError, ObjectLostError, RayError, RayTaskError

from sbcray.errors import SBCError, logger
from sbcray.execution.backlog import Backlog, batch_seconds
from sbcray.execution.on_ray import cluster, idle_workers, local_ray
from sbcray.execution.on_ray.worker import Surroundings, Worker
from sbcray.execution.task import Job, Outcome, Task
from sbcray.usercode import settings
from sbcray.usercode.fingerprint import reach
from sbcray.usercode.libraries import versions
from sbcray.usercode.shipping import pack

_TICK_SECONDS = 0.1
_PATIENCE_SECONDS = 10
_MOST_FAILED_STARTS = 3
_Actor: Any = ray.remote(Worker)


class _Stage(Enum):
    PENDING = auto()
    LOADING = auto()
    READY = auto()


@dataclass(eq=False)
class _Slot:
    """One actor, and the one call that it is working on."""

    actor: Any
    call: Any
    stage: _Stage = _Stage.PENDING
    node: str | None = None
    tasks: list[Task] = field(default_factory=list)
    last_start: float = math.inf
    """When the batch's last fit has started, at the latest."""

    deadline: float = math.inf


def run_on_ray(
    job: Job, backlog: Backlog, workers: int | None, address: str | None, timeout: float | None
) -> Generator[Outcome | None, None, None]:
    """Yields outcomes as they come, and None as time passes. Closing it stops the workers."""
    reached = reach(job)
    payload = pack(job, reached.named)  # before Ray starts, as it may fail
    head_start = job.head_start() if cluster.starts_private(address) else nullcontext()
    with head_start, cluster.connected(address):
        pool = _Pool(job, payload, reached.libraries, backlog, workers, timeout)
        try:
            while backlog or pool.busy:
                yield from pool.step()
                yield None
        finally:
            pool.close()


class _Pool:
    def __init__(
        self,
        job: Job,
        payload: bytes,
        reached: set[str],
        backlog: Backlog,
        workers: int | None,
        timeout: float | None,
    ) -> None:
        self._backlog, self._workers, self._timeout = backlog, workers, timeout
        self._payload = ray.put(payload)
        libraries = sorted({*job.generator.libraries, *job.backend.libraries, *reached})
        self._versions = versions(["sbcray", *libraries])
        self._settings = settings.current(libraries)
        self._private = local_ray.is_running()
        self._cpus, self._gpus = job.backend.cpus, job.backend.gpus
        self._needs = f'The backend "{job.name}" needs {self._cpus:g} CPUs and {self._gpus:g} GPUs'
        self._room = cluster.room_for(self._cpus, self._gpus)
        if self._private and not self._room:
            has = ray.cluster_resources()
            raise SBCError(
                f"{self._needs} for each worker, so none can be scheduled: this machine has "
                f"{has.get('CPU', 0):g} and {has.get('GPU', 0):g}."
            )
        # On the user's own machine their count holds, and a resting worker must reserve nothing.
        self._reserved = 0 if self._private else self._cpus
        surroundings = Surroundings.here(local_ray.folder()) if self._private else None
        self._arguments = max(1, int(self._cpus)), surroundings
        # Libraries disturb each other: after PyMC, importing a part of NumPyro can break it.
        self._kind = self._arguments, self._versions, settings.changed(libraries)
        self._idle = idle_workers.take(self._kind) if self._private and not self._gpus else None
        self._slots: list[_Slot] = []
        self._failed_starts = 0
        self._counted = self._last_ready = time.monotonic()

    @property
    def busy(self) -> bool:
        return any(slot.tasks for slot in self._slots)

    def step(self) -> list[Outcome]:
        self._grow()
        calls = {slot.call: slot for slot in self._slots if slot.call is not None}
        outcomes = []
        if calls and ray.wait(list(calls), timeout=_TICK_SECONDS)[0]:
            for call in ray.wait(list(calls), num_returns=len(calls), timeout=0)[0]:
                outcomes += self._answered(calls[call])
        oldest = min((slot.last_start for slot in self._slots if slot.tasks), default=math.inf)
        self._backlog.running(time.monotonic() - oldest)
        for slot in list(self._slots):
            if time.monotonic() > slot.deadline:
                self._lose(slot, "timeout", f"The fit was stopped after {self._timeout:g} seconds.")
            elif slot.call is None and self._backlog:
                self._send(slot)
        return outcomes

    def close(self) -> None:
        """End the workers, but keep those of the private Ray that are idle or about to be."""
        resting = [s for s in self._slots if self._idle is not None and s.stage is _Stage.READY]
        calls = [slot.call for slot in resting if slot.call is not None]
        busy = ray.wait(calls, num_returns=len(calls), timeout=batch_seconds(1))[1] if calls else []
        for slot in self._slots:
            if slot in resting and slot.call not in busy:
                idle_workers.keep(slot.actor, self._kind)
            else:
                ray.kill(slot.actor)

    def _grow(self) -> None:
        now = time.monotonic()
        placed = sum(slot.stage is not _Stage.PENDING for slot in self._slots)
        if placed:
            self._last_ready = now
        elif now - self._last_ready > _PATIENCE_SECONDS:
            logger.warning("%s for each worker, and none can be scheduled. Waiting.", self._needs)
            self._last_ready = math.inf
        if not self._private and now - self._counted > 1:
            self._room, self._counted = cluster.room_for(self._cpus, self._gpus), now
        work = len(self._backlog) + sum(bool(slot.tasks) for slot in self._slots)
        wanted = self._workers or self._room
        if not (self._workers or self._private):
            # Actors with no room stay pending, which is how an autoscaler hears of demand. Ask
            # for at most double, and for no worker that would have under a minute of work.
            minutes = len(self._backlog) * (self._backlog.seconds_per_fit or 0) / 60
            wanted = max(wanted, 1, min(2 * placed, int(minutes)))
        while len(self._slots) < min(wanted, work):
            options = _Actor.options(num_cpus=self._reserved, num_gpus=self._gpus)
            actor = self._idle.pop() if self._idle else options.remote(*self._arguments)
            self._slots.append(_Slot(actor, actor.where.remote()))

    def _answered(self, slot: _Slot) -> list[Outcome]:
        try:
            answer = ray.get(slot.call)
        except RayTaskError as error:
            raise SBCError(f"A worker failed:\n{error}") from None
        except RayError as error:
            self._died(slot, error)
            return []
        slot.call, slot.deadline = None, math.inf
        if slot.stage is _Stage.PENDING:
            slot.stage, slot.node = _Stage.LOADING, answer[0]
            slot.call = slot.actor.load.remote(self._payload, self._versions, self._settings)
        elif slot.stage is _Stage.LOADING:
            if answer is not None:
                raise answer
            slot.stage, self._failed_starts = _Stage.READY, 0
        else:
            self._backlog.done(slot.tasks, answer)
            slot.tasks = []
            return [answer]
        return []

    def _send(self, slot: _Slot) -> None:
        slot.tasks = self._backlog.take(len(self._slots))
        seconds = batch_seconds(len(self._slots))
        slot.call = slot.actor.run.remote(slot.tasks, seconds)
        slot.last_start = time.monotonic() + seconds
        if self._timeout:
            # Recording a failure only simulates.
            limit = max(self._timeout, 60) if slot.tasks[0].failure else self._timeout
            slot.deadline = slot.last_start + limit

    def _died(self, slot: _Slot, error: RayError) -> None:
        if _node_was_lost(slot.node, error):
            self._remove(slot)
            self._backlog.node_lost(slot.tasks)
        elif slot.tasks:
            memory = isinstance(error, ray.exceptions.OutOfMemoryError)
            cause = (
                "ran out of memory" if memory else "died: a segfault, an exit, or no memory left"
            )
            self._lose(slot, "crashed", f"The worker's process {cause}.")
        else:
            self._remove(slot)
            self._failed_starts += 1
            if self._failed_starts >= _MOST_FAILED_STARTS:
                raise SBCError(f"Workers die while they are being set up:\n{error}")

    def _lose(self, slot: _Slot, status: str, reason: str) -> None:
        self._remove(slot)
        if slot.tasks[0].failure:
            raise SBCError(
                f"Simulation {slot.tasks[0].sim}: the generator crashes or hangs its worker. "
                f"{reason}"
            )
        self._backlog.blame(slot.tasks, status, reason)

    def _remove(self, slot: _Slot) -> None:
        ray.kill(slot.actor)
        self._slots.remove(slot)


def _node_was_lost(node: str | None, error: RayError) -> bool:
    if isinstance(error, ActorUnavailableError | ObjectLostError) or getattr(
        error, "preempted", False
    ):
        return True
    return any(entry["NodeID"] == node and not entry["Alive"] for entry in ray.nodes())
