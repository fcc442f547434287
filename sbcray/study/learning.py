"""What a study learns of its generator from other simulations than the one at hand."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from sbcray.errors import SBCError
from sbcray.interfaces import Generator, Simulation
from sbcray.jobs.job import simulate
from sbcray.prediction.examples import EXAMPLES, Examples, earlier_needed
from sbcray.prediction.predictor import Predictors
from sbcray.values import Values

FIRST_EXAMPLE = 2**31  # an id beyond any study's, so that examples have streams of their own
_SLOW_SECONDS = 0.02
_TIMED = 3
_COUNTED = 1024


class Teacher:
    """Makes predictors. They share one set of new simulations, if those can be had cheaply."""

    def __init__(self, generator: Generator, seed: int) -> None:
        self._generator, self._seed = generator, seed

    def predictors(self, n: int, targets_of: Callable[[Values], Values]) -> Predictors:
        return Predictors(lambda: (self._new_examples or self._earlier(n)).predictors(targets_of))

    @cached_property
    def _new_examples(self) -> Examples | None:
        if not _has_more(self._generator, self._seed):
            return None
        return Examples(_new(self._generator, self._seed, EXAMPLES), are_earlier=False)

    def _earlier(self, n: int) -> Examples:
        first = (simulate(self._generator, self._seed, sim) for sim in range(earlier_needed(n)))
        return Examples(first, are_earlier=True)


def outcome_counts(generator: Generator, seed: int, names: list[str]) -> dict[str, list[int]]:
    """How often each of these discrete scalars is 0, 1, ... in new simulations, if any."""
    if not (names and _has_more(generator, seed)):
        return {}
    truths = [simulation.truth for simulation in _new(generator, seed, _COUNTED)]
    if len(truths) < _COUNTED:  # here, leaving some out would matter
        return {}
    values = {name: [int(truth[name]) for truth in truths if name in truth] for name in names}
    return {
        name: np.bincount(each).tolist()
        for name, each in values.items()
        if min(each, default=-1) >= 0
    }


def _new(generator: Generator, seed: int, count: int) -> Iterator[Simulation]:
    for sim in range(FIRST_EXAMPLE, FIRST_EXAMPLE + count):
        with suppress(SBCError):  # no rank is made of it, so leaving it out changes no prior
            yield simulate(generator, seed, sim)


def _has_more(generator: Generator, seed: int) -> bool:
    return not (generator.by_id or generator.size is not None or _is_slow(generator, seed))


def _is_slow(generator: Generator, seed: int) -> bool:
    """By the quickest of a few, so that neither a compile nor a busy machine decides."""
    for _ in range(_TIMED):
        started = time.perf_counter()
        simulate(generator, seed, 0)
        if time.perf_counter() - started < _SLOW_SECONDS:
            return False
    return True
