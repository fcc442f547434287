"""Finding out whether a generator's numbers depend on the order of a set.

Python salts the hashes of text anew in each process, so only other processes can tell.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from sbcray.errors import SBCError
from sbcray.interfaces import Generator, Simulation
from sbcray.jobs.job import set_up, simulate
from sbcray.usercode.shipping import pack, unpack

_HASH_SEEDS = "1", "2", "3", "4"
_PROGRAM = f"import sys, {__name__} as here; here._draw(sys.argv[1])"


def under_other_hash_seeds(generator: Generator, seed: int) -> list[Simulation]:
    """Simulation 0 from each of a few new processes, of those that can draw it."""
    try:
        payload = pack((generator, seed))
    except SBCError:
        return []
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with tempfile.TemporaryDirectory(prefix="sbcray-") as folder:
        targets = [Path(folder, hash_seed) for hash_seed in _HASH_SEEDS]
        for target in targets:
            subprocess.run(
                [sys.executable, "-c", _PROGRAM, target],
                env=environment | {"PYTHONHASHSEED": target.name},
                input=payload,
                capture_output=True,
            )
        return [pickle.loads(target.read_bytes()) for target in targets if target.exists()]


def _draw(target: str) -> None:
    generator, seed = unpack(sys.stdin.buffer.read())
    set_up(generator.setup, "the generator")
    Path(target).write_bytes(pickle.dumps(simulate(generator, seed, 0)))
