"""Fewer workers on a node that runs short of memory."""

import math

from sbcray.errors import counted, logger
from sbcray.execution.engine import Death, Ending
from sbcray.execution.machine import kills_for_memory


class MemoryLimits:
    """How many workers may be at work on each node. `local` says that this machine is the one."""

    def __init__(self, local: bool) -> None:
        self._most: dict[str | None, int] = {}
        self._kills = kills_for_memory() if local else math.inf

    def most_on(self, node: str | None) -> float:
        return self._most.get(node, math.inf)

    def caused(self, death: Death) -> bool:
        """Whether a worker died for lack of memory. Ray knows only of the kills that it makes."""
        if death.ending is Ending.MEMORY:
            return True
        if kills_for_memory() <= self._kills:
            return False
        self._kills += 1
        return True

    def lower(self, node: str, survivors: int) -> None:
        most = max(1, 3 * survivors // 4)
        if most < self.most_on(node):
            self._most[node] = most
            logger.warning(
                "A node ran short of memory. Trying again with %s on it.", counted(most, "worker")
            )

    def lift(self) -> None:
        """What needed the memory is over."""
        self._most.clear()
