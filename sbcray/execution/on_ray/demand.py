"""How many workers a job asks of a cluster, which others may share and which may grow."""

import math

_STUCK_SECONDS = 10


class Demand:
    """Workers with no room stay pending, which is how an autoscaler hears of demand.

    So a job asks for the room that is free, and for more only as far as its work repays it.
    """

    def __init__(self) -> None:
        self._room = 0
        self._unusable = 0
        self._state, self._since = (0, 0, 0), -math.inf

    def workers(
        self, *, placed: int, pending: int, free: int, most: int, seconds_left: float, now: float
    ) -> int:
        """
        Args:
            placed, pending: The job's workers that have answered, and those that have not.
            free: How many more the cluster's free resources add up to.
            most: How many the cluster would hold if it ran nothing else.
            seconds_left: The work that no worker has taken yet.
        """
        if self._state != (placed, pending, free):
            self._state, self._since = (placed, pending, free), now
        if pending and free and now - self._since > _STUCK_SECONDS:
            # What is free lies in scraps on several nodes, each too small for a worker.
            self._room, self._unusable = placed, free
        self._unusable = min(self._unusable, free)
        room = placed + free - self._unusable
        # A worker that is starting has taken its room, though it has not answered.
        self._room = min(most, max(room, self._room) if pending else room)
        # At most double, and no worker that would have under a minute of work.
        repaid = min(2 * placed, int(seconds_left / 60))
        return max(1, self._room, repaid)
