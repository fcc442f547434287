"""What the pool asks of an engine, which starts workers and carries calls to them."""

from collections.abc import Collection, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from sbcray.errors import SBCError
from sbcray.execution.assignment import Assignment

Resources = Mapping[str, float]


class Ending(Enum):
    CRASH = auto()
    MEMORY = auto()
    LOST_NODE = auto()


class Death(Exception):
    """A worker ended before it answered."""

    def __init__(self, message: str, ending: Ending = Ending.CRASH) -> None:
        super().__init__(message)
        self.ending = ending


class Handle(Protocol):
    """The driver's end of one `Worker`."""

    def call(self, method: str, *arguments: Any) -> None:
        """Return at once. The worker takes its calls in order."""

    def answer(self, node: str | None) -> Any:
        """The result of the latest call, or `Death`. `node` is where the worker said it was."""

    def kill(self) -> None:
        """End the worker, with any program that its fits started."""


class Headcount(NamedTuple):
    """A job's workers that have answered, those that have not, and the other jobs' workers."""

    placed: int
    pending: int
    others: Mapping[Assignment, int]


class Engine(Protocol):
    """
    Attributes:
        machine: The resources of this machine, if the workers run on it alone.
        session: It differs between engines that cannot use each other's workers.
    """

    machine: Resources | None
    session: str

    def start(self, assignment: Assignment) -> Handle: ...

    def shared(self, payload: bytes) -> object:
        """What to send to each worker in place of the payload."""

    def answered(self, handles: Collection[Any], seconds: float) -> list[Any]:
        """Those that have an answer or have died, once there is one or the time is up."""

    def room(self, assignment: Assignment, count: Headcount) -> int:
        """How many workers the job may have, where the user gave no number."""


def room_in(resources: Resources, needs: Resources) -> int:
    return int(min(resources.get(kind, 0) / need for kind, need in needs.items()) + 1e-9)


def room_beside(machine: Resources, assignment: Assignment, count: Headcount) -> int:
    """How many of a job's workers fit on one machine, beside those of the other jobs."""
    free = dict(machine)
    for other, workers in count.others.items():
        for kind, need in other.needs.items():
            free[kind] -= workers * need
    return room_in(free, assignment.needs)


def require_room(machine: Resources, assignment: Assignment) -> None:
    if not room_in(machine, assignment.needs):
        raise SBCError(
            f"{assignment.needs_in_words}, so none can be scheduled: this process may use "
            f"{machine['CPU']:g} and {machine['GPU']:g}."
        )
