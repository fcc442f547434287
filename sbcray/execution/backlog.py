"""The simulations still to fit, handed out in batches sized by measured time."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterable

from sbcray.interfaces import Simulation
from sbcray.jobs.job import Outcome, Task
from sbcray.values import size_in_bytes

_MOST_SENT_BYTES = 8 * 2**20
_SHORTEST_BATCH_SECONDS = 0.03
_TRIES = 2
_MOST_LOST_NODES = 5


def batch_seconds(workers: int) -> float:
    """Short batches lose little to a fault; with many workers, long ones spare the driver."""
    return min(max(0.5, workers / 16), 2)


class Backlog:
    """Lowest ids first. `stored` gives a simulation that the store already holds, or None.

    If the run `may_stop` at any fit, batches start short, since they delay that. With a `block`
    above 1, a batch is all the waiting ids that have the same quotient by it.
    """

    def __init__(
        self,
        sims: Iterable[int],
        stored: Callable[[int], Simulation | None],
        may_stop: bool,
        block: int = 1,
    ) -> None:
        self._may_stop, self._block = may_stop, block
        self._waiting = sorted(sims)
        self._stored = stored
        self._out: set[int] = set()
        self._suspects: set[int] = set()
        self._blamed_blocks: set[int] = set()
        self._crashes: Counter[int] = Counter()
        self._lost_nodes: Counter[int] = Counter()
        self._failures: dict[int, tuple[str, str]] = {}
        self._fits, self._seconds, self._slowest = 0, 0.0, 0.0

    @property
    def seconds_per_fit(self) -> float | None:
        return self._seconds / self._fits if self._fits else None

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def left(self) -> int:
        """Those that wait, and those that were taken and may yet come back."""
        return len(self._waiting) + len(self._out)

    def abandon(self) -> None:
        self._waiting, self._out = [], set()

    @property
    def batches(self) -> int:
        """About how many workers the waiting ids could occupy."""
        return min(len(self), math.ceil(len(self) / self._block) + len(self._suspects))

    def take(self, workers: int) -> list[Task]:
        count = self._block if self._block > 1 else self._batch_length(workers)
        tasks = [self._next_task()]
        size = _size_of(tasks[0])
        while len(tasks) < count and self._next_may_join(tasks[0], size):
            tasks.append(self._next_task())
            size += _size_of(tasks[-1])
        return tasks

    def _next_task(self) -> Task:
        sim = heapq.heappop(self._waiting)
        self._out.add(sim)
        return Task(sim, self._stored(sim), self._failures.get(sim), sim in self._suspects)

    def _next_may_join(self, first: Task, size: int) -> bool:
        """A suspect runs alone, so that the blame is its own."""
        if not self._waiting or first.suspect or self._waiting[0] in self._suspects:
            return False
        if self._block > 1:
            return self._waiting[0] // self._block == first.sim // self._block
        return size < _MOST_SENT_BYTES

    def _batch_length(self, workers: int) -> int:
        each, seconds = self.seconds_per_fit or math.inf, 0.8 * batch_seconds(workers)
        if self._slowest > max(1, len(self) * each / workers):
            # The others would run dry while a fit that slow held the rest of its batch.
            seconds = _SHORTEST_BATCH_SECONDS
        elif self._may_stop:
            seconds = min(seconds, _SHORTEST_BATCH_SECONDS + self._seconds / (16 * workers))
        by_time = int(seconds / each)
        # Batches shrink toward the end, so that all workers finish together.
        return max(1, min(by_time, len(self) // (2 * workers)))

    def running(self, seconds: float) -> None:
        """Some fit has taken this long, and has not ended yet."""
        self._slowest = max(self._slowest, seconds)

    def done(self, tasks: list[Task], outcome: Outcome) -> None:
        count = len(outcome.batch.fits)
        self._out.difference_update(task.sim for task in tasks[:count])
        self.put_back(tasks[count:])
        if count:
            self._slowest = max(self._slowest, outcome.slowest)
            self._seconds, self._fits = self._seconds + outcome.seconds, self._fits + count

    def put_back(self, tasks: list[Task]) -> None:
        for task in tasks:
            self._out.remove(task.sim)
            heapq.heappush(self._waiting, task.sim)

    def node_lost(self, tasks: list[Task]) -> None:
        """That is no fault of the tasks, unless it keeps happening to them."""
        self._lost_nodes.update(task.sim for task in tasks)
        if any(self._lost_nodes[task.sim] > _MOST_LOST_NODES for task in tasks):
            self.blame(tasks, "crashed", "Every node that tried this fit was lost.")
        else:
            self.put_back(tasks)

    def blame(self, tasks: list[Task], status: str, reason: str) -> None:
        """One of these tasks crashed its worker or ran out of time."""
        self.put_back(tasks)
        block = tasks[0].sim // self._block
        if self._block > 1 and block not in self._blamed_blocks:
            self._blamed_blocks.add(block)  # tried whole once more, as its parts give other numbers
            return
        self._suspects.update(task.sim for task in tasks)
        if len(tasks) == 1:
            sim = tasks[0].sim
            self._crashes[sim] += 1
            if status == "timeout" or self._crashes[sim] >= _TRIES:
                self._failures[sim] = status, reason


def _size_of(task: Task) -> int:
    return size_in_bytes(task.simulation.data) if task.simulation else 0
