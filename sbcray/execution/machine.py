"""What this process may use of its machine."""

import os
from contextlib import suppress
from pathlib import Path

import loky

GPU_VARIABLES = "CUDA_", "HIP_", "ROCR_"
# Ray leaves every GPU in sight of a worker that reserves none, and JAX takes most of its memory.
_NO_GPU = {f"{prefix}VISIBLE_DEVICES": "" for prefix in GPU_VARIABLES} | {"JAX_PLATFORMS": "cpu"}
_THREAD_LIMITS = [
    f"{library}_NUM_THREADS" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON")
]
_MEMORY_COUNTERS = Path("/proc/vmstat")


def allowed_cores() -> int:
    """Slurm, ``taskset`` and a container's quota allow fewer than the machine has."""
    return int(loky.cpu_count())


def confinement(threads: int, has_gpu: bool) -> dict[str, str]:
    """The variables that hold the libraries that a worker has yet to load to its share."""
    variables = dict.fromkeys(_THREAD_LIMITS, str(threads))
    if threads == 1:
        variables["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false")
    return variables if has_gpu else variables | _NO_GPU


def kills_for_memory() -> int:
    """How many processes Linux has killed for lack of memory. Other systems swap instead."""
    with suppress(OSError):
        for line in _MEMORY_COUNTERS.read_text().splitlines():
            if line.startswith("oom_kill "):
                return int(line.split()[1])
    return 0
