"""Keyed randomness: every stream comes from a seed, a simulation id and a purpose."""

import hashlib
import os
import pkgutil
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import lru_cache

import numpy as np

_GLOBAL_GENERATORS = {
    id(pkgutil.resolve_name(name)): name for name in ("numpy.random.mtrand:_rand", "random:_inst")
}
_turn = threading.RLock()


class Purpose(IntEnum):
    """Part of the store format: renumbering would change every stored study."""

    SIMULATE = 0
    FIT = 1
    TIES = 2
    TRUTHS = 3
    SETUP = 4
    SCREEN = 5


def stream(seed: int, sim: int, purpose: Purpose, *key: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(sim, purpose, *key)))


def seeded_stream(seed: int, sim: int, purpose: Purpose) -> np.random.Generator:
    """A stream for a user's code, which may draw from the global generators instead."""
    state = np.random.SeedSequence(seed, spawn_key=(sim, purpose, 0, 0)).generate_state(8)
    np.random.seed(state[:4])
    random.seed(state[4:].tobytes())
    return stream(seed, sim, purpose)


def tie_stream(seed: int, sim: int, name: str) -> np.random.Generator:
    """One stream per name, so that no rank depends on what else is ranked."""
    return stream(seed, sim, Purpose.TIES, _number(name))


def sim_of(rng: np.random.Generator) -> int:
    """The simulation id that a study keyed `rng` with; 0 for any other generator."""
    key = getattr(rng.bit_generator.seed_seq, "spawn_key", ())
    return int(key[0]) if key else 0


def global_generator_name(obj: object) -> str | None:
    """Where to import `obj` from, if it is a global generator.

    ``scipy.stats.norm`` and ``numpy.random.normal`` each hold one. A copy of it would escape
    `seeded_stream`, and its state is no part of what a function does.
    """
    return _GLOBAL_GENERATORS.get(id(obj))


@contextmanager
def global_state_kept() -> Iterator[None]:
    """Undo what `seeded_stream` does to the caller's global generators.

    Threads take turns here. They share those generators, the standard streams, and one Ray.
    """
    with _turn:
        numpy_state, python_state = np.random.get_state(), random.getstate()
        try:
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)


def _free_turn() -> None:
    """The thread whose turn it was does not exist in a forked process."""
    global _turn
    _turn = threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_free_turn)


@lru_cache(maxsize=4096)
def _number(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])
