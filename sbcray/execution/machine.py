"""What this process may use of its machine."""

import os
import sys
from contextlib import suppress
from pathlib import Path

_MEMORY_COUNTERS = Path("/proc/vmstat")


def allowed_cores() -> int:
    """Slurm and ``taskset`` allow fewer than the machine has."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def kills_for_memory() -> int:
    """How many processes Linux has killed for lack of memory. Other systems swap instead."""
    with suppress(OSError):
        for line in _MEMORY_COUNTERS.read_text().splitlines():
            if line.startswith("oom_kill "):
                return int(line.split()[1])
    return 0
