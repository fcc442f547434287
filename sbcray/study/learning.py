"""What a study learns of its generator from other simulations than the one at hand."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from sbcray.errors import SBCError
from sbcray.interfaces import Generator, Simulation
from sbcray.jobs.job import simulate
from sbcray.prediction.examples import EXAMPLES, Examples
from sbcray.prediction.predictor import Predictors
from sbcray.values import Values

FIRST_EXAMPLE = 2**31  # an id beyond any study's, so that examples have streams of their own
_MOST_COUNTED, _COUNTED_PER_FIT = 1024, 5


class Teacher:
    """Makes predictors. They share one set of examples: new ones, if the generator has more."""

    def __init__(self, generator: Generator, seed: int) -> None:
        if _has_more(generator):
            self._examples = Examples(_new(generator, seed, EXAMPLES), are_earlier=False)
        else:
            own = (simulate(generator, seed, sim) for sim in range(EXAMPLES))
            self._examples = Examples(own, are_earlier=True)

    def predictors(self, n: int, targets_of: Callable[[Values], Values]) -> Predictors:
        return Predictors(partial(self._examples.predictors, n, targets_of))


def outcome_counts(
    generator: Generator, seed: int, names: list[str], n: int
) -> dict[str, list[int]]:
    """How often each of these discrete scalars is 0, 1, ... in new simulations, for `n` fits."""
    if not (names and _has_more(generator)):
        return {}
    count = min(_COUNTED_PER_FIT * n, _MOST_COUNTED)
    truths = [simulation.truth for simulation in _new(generator, seed, count)]
    if len(truths) < count:  # here, leaving some out would matter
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


def _has_more(generator: Generator) -> bool:
    return not generator.by_id and generator.size is None
