"""Workers that are Ray actors, on a cluster or on the private Ray."""

import math
import time
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import ray
from ray.exceptions import (
    ActorUnavailableError,
    ObjectLostError,
    OutOfMemoryError,
    RayError,
    RayTaskError,
)

from sbcray.errors import SBCError
from sbcray.execution.assignment import Assignment
from sbcray.execution.engine import Death, Ending, Headcount, Resources, room_beside, room_in
from sbcray.execution.on_ray import local_ray, presence
from sbcray.execution.on_ray.demand import Demand
from sbcray.execution.on_ray.worker import RayWorker

_COUNT_SECONDS = 0.5
_Remote: Any = ray.remote(RayWorker)


class Actors:
    """Make it once Ray is connected."""

    def __init__(self) -> None:
        self.session = presence.session()
        self.machine: Resources | None = None
        if local_ray.is_running():
            self.machine = {"CPU": 0, "GPU": 0} | ray.cluster_resources()
        self._demands: dict[Assignment, Demand] = defaultdict(Demand)
        self._counted: dict[Assignment, tuple[float, int]] = {}

    def start(self, assignment: Assignment) -> "_Actor":
        backend = assignment.job.backend
        # On the user's own machine their count holds, and a resting worker must reserve nothing.
        sized = _Remote.options(num_cpus=0 if self.machine else backend.cpus, num_gpus=backend.gpus)
        outfit = assignment.outfit
        home = (outfit.surroundings, local_ray.folder()) if self.machine else None
        return _Actor(sized.remote(outfit.threads, outfit.has_gpu, home), self.session)

    def shared(self, payload: bytes) -> object:
        return ray.put(payload)

    def answered(self, handles: Collection["_Actor"], seconds: float) -> list["_Actor"]:
        by_reply = {handle.reply: handle for handle in handles}
        replies = list(by_reply)
        if not ray.wait(replies, timeout=seconds)[0]:
            return []
        ready, _ = ray.wait(replies, num_returns=len(replies), timeout=0)
        return [by_reply[reply] for reply in ready]

    def room(self, assignment: Assignment, count: Headcount) -> int:
        if self.machine:
            return room_beside(self.machine, assignment, count)
        now, backlog, needs = time.monotonic(), assignment.backlog, assignment.needs
        then, workers = self._counted.get(assignment, (-math.inf, 0))
        if now - then > _COUNT_SECONDS:
            workers = self._demands[assignment].workers(
                placed=count.placed,
                pending=count.pending,
                free=room_in(ray.available_resources(), needs),
                most=sum(
                    room_in(node["Resources"], needs) for node in ray.nodes() if node["Alive"]
                ),
                seconds_left=len(backlog) * (backlog.seconds_per_fit or 0),
                now=now,
            )
            self._counted[assignment] = now, workers
        return workers


class _Actor:
    reply: Any

    def __init__(self, actor: Any, session: str) -> None:
        self._actor, self._session = actor, session

    def call(self, method: str, *arguments: Any) -> None:
        self.reply = getattr(self._actor, method).remote(*arguments)

    def answer(self, node: str | None) -> Any:
        try:
            return ray.get(self.reply)
        except RayTaskError as error:
            raise SBCError(f"A worker failed:\n{error}") from None
        except RayError as error:
            raise Death(str(error), _ending(error, node)) from None

    def kill(self) -> None:
        if ray.is_initialized() and presence.session() == self._session:  # or it ended with its Ray
            ray.kill(self._actor)


def _ending(error: RayError, node: str | None) -> Ending:
    is_unreachable = isinstance(error, ActorUnavailableError | ObjectLostError)
    is_gone = any(entry["NodeID"] == node and not entry["Alive"] for entry in ray.nodes())
    if is_unreachable or is_gone or getattr(error, "preempted", False):
        return Ending.LOST_NODE
    return Ending.MEMORY if isinstance(error, OutOfMemoryError) else Ending.CRASH
