"""How many workers each job may have, beside those of the other jobs in the pool."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

import ray

from sbcray.errors import SBCError
from sbcray.execution.on_ray.assignment import Assignment
from sbcray.execution.on_ray.cluster import room_for, room_in
from sbcray.execution.on_ray.demand import Demand

_COUNT_SECONDS = 0.5


class Headcount(NamedTuple):
    """A job's workers that have answered, those that have not, and the other jobs' workers."""

    placed: int
    pending: int
    others: Mapping[Assignment, int]


Sizing = Callable[[Assignment, Headcount], int]


def sizing_for(workers: int | None, private: bool) -> Sizing:
    if private:
        return _OnThisMachine(workers)
    if workers:
        return lambda assignment, count: workers - sum(count.others.values())
    return _OnACluster()


class _OnThisMachine:
    def __init__(self, workers: int | None) -> None:
        self._workers = workers
        self._has: dict[str, float] = {"CPU": 0, "GPU": 0} | ray.cluster_resources()

    def __call__(self, assignment: Assignment, count: Headcount) -> int:
        if not room_in(self._has, assignment.needs):
            raise SBCError(
                f"{assignment.needs_in_words}, so none can be scheduled: this process may use "
                f"{self._has['CPU']:g} and {self._has['GPU']:g}."
            )
        if self._workers:
            return self._workers - sum(count.others.values())
        free = dict(self._has)
        for other, workers in count.others.items():
            for kind, need in other.needs.items():
                free[kind] -= workers * need
        return room_in(free, assignment.needs)


class _OnACluster:
    def __init__(self) -> None:
        self._demands: dict[Assignment, Demand] = defaultdict(Demand)
        self._counted: dict[Assignment, tuple[float, int]] = {}

    def __call__(self, assignment: Assignment, count: Headcount) -> int:
        now, backlog = time.monotonic(), assignment.backlog
        then, workers = self._counted.get(assignment, (-math.inf, 0))
        if now - then > _COUNT_SECONDS:
            workers = self._demands[assignment].workers(
                placed=count.placed,
                pending=count.pending,
                free=room_in(ray.available_resources(), assignment.needs),
                most=room_for(assignment.needs),
                seconds_left=len(backlog) * (backlog.seconds_per_fit or 0),
                now=now,
            )
            self._counted[assignment] = now, workers
        return workers
