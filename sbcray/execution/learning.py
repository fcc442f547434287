"""Choosing the simulations that a study learns its predictions from."""

import time
from collections.abc import Iterator
from contextlib import suppress

from sbcray.errors import SBCError
from sbcray.execution.task import simulate
from sbcray.interfaces import Generator, Simulation
from sbcray.prediction.examples import EXAMPLES, Examples, earlier_needed

FIRST_EXAMPLE = 2**31  # an id beyond any study's, so that examples have streams of their own
_SLOW_SECONDS = 0.02
_TIMED = 3


def examples_for(generator: Generator, seed: int, n: int) -> Examples:
    """New simulations, if those can be had cheaply. Otherwise the first of the study's `n`."""
    if generator.by_id or generator.size is not None or _is_slow(generator, seed):
        earlier = (simulate(generator, seed, sim) for sim in range(earlier_needed(n)))
        return Examples(earlier, are_earlier=True)
    return Examples(_new(generator, seed), are_earlier=False)


def _new(generator: Generator, seed: int) -> Iterator[Simulation]:
    for sim in range(FIRST_EXAMPLE, FIRST_EXAMPLE + EXAMPLES):
        with suppress(SBCError):  # no rank is made of it, so leaving it out changes no prior
            yield simulate(generator, seed, sim)


def _is_slow(generator: Generator, seed: int) -> bool:
    """By the quickest of a few, so that neither a compile nor a busy machine decides."""
    for _ in range(_TIMED):
        started = time.perf_counter()
        simulate(generator, seed, 0)
        if time.perf_counter() - started < _SLOW_SECONDS:
            return False
    return True
