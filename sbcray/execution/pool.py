"""Running jobs on one pool of workers, through crashes, hangs and lost nodes."""

import math
import time
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import chain

from sbcray.errors import SBCError, logger
from sbcray.execution import resting
from sbcray.execution.assignment import Assignment
from sbcray.execution.backlog import batch_seconds
from sbcray.execution.engine import Death, Ending, Engine, Handle, Headcount, require_room
from sbcray.execution.memory import MemoryLimits
from sbcray.jobs.job import Job, Outcome, Task

_TICK_SECONDS = 0.1
_PATIENCE_SECONDS = 10
_MOST_FAILED_STARTS = 3
_DIED = "The worker's process died: a segfault, an exit, or no memory left."
_TOO_LARGE = "The worker's process ran out of memory, with no other worker on its node."


class _State(Enum):
    PENDING = auto()
    PLACED = auto()  # where memory is short it stays so, which keeps Ray from placing another
    LOADING = auto()
    READY = auto()


@dataclass(eq=False)
class _Slot:
    """One worker, and the one call that it is working on."""

    assignment: Assignment
    handle: Handle
    has_rested: bool
    is_busy: bool = True
    state: _State = _State.PENDING
    node: str | None = None
    tasks: list[Task] = field(default_factory=list)
    alone: bool = False
    """Whether its node was held to one worker when the call began."""

    last_start: float = math.inf
    """When the batch's last fit has started, at the latest."""

    deadline: float = math.inf


def run_in_pool(
    engine: Engine, coming: Iterator[Assignment], workers: int | None, timeout: float | None
) -> Generator[list[tuple[Job, Outcome]], None, None]:
    """Yields outcomes as they come, and none as time passes. Closing it stops the workers.

    A job starts once those before it have a worker for every fit that they have left.
    """
    pool = _Pool(engine, coming, workers, timeout)
    try:
        while pool.has_work():
            yield pool.step()
    finally:
        pool.close()


class _Pool:
    def __init__(
        self,
        engine: Engine,
        coming: Iterator[Assignment],
        workers: int | None,
        timeout: float | None,
    ) -> None:
        self._engine, self._coming = engine, coming
        self._workers, self._timeout = workers, timeout
        self._memory = MemoryLimits(local=bool(engine.machine))
        self._crews: dict[Assignment, list[_Slot]] = {}
        self._payloads: dict[Assignment, object] = {}
        self._at_work: Counter[str | None] = Counter()  # by node: those that have loaded a job
        self._failed_starts = 0
        self._last_placed = time.monotonic()

    def has_work(self) -> bool:
        """Lets finished jobs go, and takes on the next when it is due."""
        for assignment in [one for one in self._crews if not one.backlog.left]:
            self._dismiss(assignment)
            self._memory.lift()
        while not any(map(self._lacking, self._crews)):
            due = next(self._coming, None)
            if due is None:
                break
            if self._engine.machine:
                require_room(self._engine.machine, due)
            self._crews[due], self._payloads[due] = [], self._engine.shared(due.payload)
        return bool(self._crews)

    def step(self) -> list[tuple[Job, Outcome]]:
        for assignment in self._crews:
            self._resize(assignment)
        self._warn_if_waiting()
        outcomes = []
        for slot in self._answering(self._slots(), _TICK_SECONDS):
            outcomes += [(slot.assignment.job, outcome) for outcome in self._answered(slot)]
        now = time.monotonic()
        for assignment, crew in self._crews.items():
            oldest = min((slot.last_start for slot in crew if slot.tasks), default=math.inf)
            assignment.backlog.running(now - oldest)
        for slot in self._slots():
            if now > slot.deadline:
                self._lose(slot, "timeout", f"The fit was stopped after {self._timeout:g} seconds.")
            elif not slot.is_busy:
                self._employ(slot)
        return outcomes

    def close(self) -> None:
        for assignment in list(self._crews):
            self._dismiss(assignment)

    def _slots(self) -> list[_Slot]:
        return list(chain.from_iterable(self._crews.values()))

    def _answering(self, slots: list[_Slot], seconds: float) -> list[_Slot]:
        busy = {slot.handle: slot for slot in slots if slot.is_busy}
        return [busy[handle] for handle in self._engine.answered(busy, seconds)] if busy else []

    def _lacking(self, assignment: Assignment) -> int:
        """How many more workers would each find a batch."""
        free = sum(not slot.tasks for slot in self._crews[assignment])
        return max(0, assignment.backlog.batches - free)

    def _resize(self, assignment: Assignment) -> None:
        crew = self._crews[assignment]
        pending = [slot for slot in crew if slot.state is _State.PENDING]
        others = {one: len(self._crews[one]) for one in self._crews if one is not assignment}
        if self._workers:
            allowed = self._workers - sum(others.values())
        else:
            count = Headcount(len(crew) - len(pending), len(pending), others)
            allowed = self._engine.room(assignment, count)
        for _ in range(min(allowed - len(crew), self._lacking(assignment))):
            rested = resting.take(self._engine.session, assignment.outfit)
            slot = _Slot(assignment, rested or self._engine.start(assignment), bool(rested))
            crew.append(slot)
            slot.handle.call("wake")
        while pending and (len(crew) > allowed or not assignment.backlog):
            self._release(pending.pop())

    def _warn_if_waiting(self) -> None:
        is_placed = any(slot.state is not _State.PENDING for slot in self._slots())
        if is_placed or self._engine.machine:
            self._last_placed = time.monotonic()
        elif time.monotonic() - self._last_placed > _PATIENCE_SECONDS:
            first = next(iter(self._crews))
            logger.warning("%s, and none can be scheduled. Waiting.", first.needs_in_words)
            self._last_placed = math.inf

    def _employ(self, slot: _Slot) -> None:
        """Give an idle worker its next call, or let it go."""
        backlog, most = slot.assignment.backlog, self._memory.most_on(slot.node)
        if self._is_spare(slot):
            self._release(slot)
        elif slot.state is _State.PLACED:
            if self._at_work[slot.node] < most:
                payload, outfit = self._payloads[slot.assignment], slot.assignment.outfit
                slot.state, slot.is_busy = _State.LOADING, True
                slot.handle.call("load", payload, outfit.versions, outfit.current)
                slot.alone = most == 1
                self._at_work[slot.node] += 1
        elif self._at_work[slot.node] > most:
            self._remove(slot)
        elif backlog:
            slot.alone = most == 1
            self._send(slot)

    def _is_spare(self, slot: _Slot) -> bool:
        """Unless another job waits, a worker stays for fits that a slow batch may hand back."""
        backlog = slot.assignment.backlog
        if backlog:
            return False
        is_wanted = any(assignment.backlog for assignment in self._crews)
        return is_wanted or len(self._crews[slot.assignment]) > backlog.left

    def _send(self, slot: _Slot) -> None:
        workers = sum(map(len, self._crews.values()))
        slot.tasks = slot.assignment.backlog.take(workers)
        seconds = batch_seconds(workers)
        slot.handle.call("run", slot.tasks, seconds)
        slot.is_busy, slot.last_start = True, time.monotonic() + seconds
        failure = slot.tasks[0].failure
        if failure == ("crashed", _TOO_LARGE):
            self._memory.lift()
        if self._timeout:
            # Recording a failure only simulates.
            slot.deadline = slot.last_start + (max(self._timeout, 60) if failure else self._timeout)

    def _answered(self, slot: _Slot) -> list[Outcome]:
        try:
            answer = slot.handle.answer(slot.node)
        except Death as death:
            self._died(slot, death)
            return []
        slot.is_busy, slot.deadline = False, math.inf
        if slot.state is _State.PENDING:
            slot.state, slot.node = _State.PLACED, answer
            if answer is None:
                self._remove(slot)
        elif slot.state is _State.LOADING:
            if answer is not None:
                raise answer
            slot.state, self._failed_starts = _State.READY, 0
        else:
            slot.assignment.backlog.done(slot.tasks, answer)
            slot.tasks = []
            return [answer]
        return []

    def _died(self, slot: _Slot, death: Death) -> None:
        backlog = slot.assignment.backlog
        for_memory = self._memory.caused(death)
        if slot.has_rested and slot.state is _State.PENDING:  # it ended while it rested
            self._remove(slot)
        elif death.ending is Ending.LOST_NODE:
            self._remove(slot)
            backlog.node_lost(slot.tasks)
        elif for_memory and not slot.alone and self._at_work.total():
            self._remove(slot)
            backlog.put_back(slot.tasks)
            if slot.node:
                self._memory.lower(slot.node, self._at_work[slot.node])
        elif slot.tasks:
            self._lose(slot, "crashed", _TOO_LARGE if for_memory else _DIED)
        else:
            self._remove(slot)
            self._failed_starts += 1
            if self._failed_starts >= _MOST_FAILED_STARTS:
                raise SBCError(
                    "Workers die while they are being set up. To see why, run with workers=0.\n"
                    f"{death}"
                )

    def _lose(self, slot: _Slot, status: str, reason: str) -> None:
        self._remove(slot)
        if slot.tasks[0].failure:
            raise SBCError(
                f"Simulation {slot.tasks[0].sim}: the generator crashes or hangs its worker. "
                f"{reason}"
            )
        slot.assignment.backlog.blame(slot.tasks, status, reason)

    def _dismiss(self, assignment: Assignment) -> None:
        """A batch that is about to end is waited for, since its worker may serve another job."""
        busy = [slot for slot in self._crews[assignment] if slot.tasks]
        deadline = time.monotonic() + batch_seconds(1)
        try:
            while busy and (seconds := deadline - time.monotonic()) > 0:
                ended = self._answering(busy, seconds)
                busy = [slot for slot in busy if slot not in ended]
        finally:  # a second Ctrl-C must leave no fit running
            for slot in list(self._crews[assignment]):
                if slot in busy:
                    self._remove(slot)
                else:
                    self._release(slot)
            del self._crews[assignment], self._payloads[assignment]

    def _release(self, slot: _Slot) -> None:
        outfit = slot.assignment.outfit
        if self._engine.machine and not outfit.has_gpu and slot.state is not _State.LOADING:
            self._forget(slot)
            resting.keep(slot.handle, self._engine.session, outfit)
        else:
            self._remove(slot)

    def _remove(self, slot: _Slot) -> None:
        self._forget(slot)
        slot.handle.kill()

    def _forget(self, slot: _Slot) -> None:
        self._crews[slot.assignment].remove(slot)
        if slot.state in (_State.LOADING, _State.READY):
            self._at_work[slot.node] -= 1
