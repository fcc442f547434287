"""Fitting again, for longer, until the chains are good enough or the backend has no more."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from sbcray.interfaces import Backend, Fit, as_fit
from sbcray.ranking.chains import as_sampled
from sbcray.values import Values, copied

T = TypeVar("T")


class Final(NamedTuple, Generic[T]):
    """The last fit, what was learned of it, and any notice about its layout."""

    fit: Fit
    learned: T
    refits: int
    notice: str


def fits_of(backend: Backend, data: Values, rng: np.random.Generator) -> Iterator[Fit]:
    yield as_fit(backend.fit(copied(data), rng))
    yield from map(as_fit, backend.refits(copied(data), rng))


def final_fit(
    fits: Iterable[Fit], examine: Callable[[Fit], tuple[T, bool]], names: Collection[str] = ()
) -> Final[T]:
    """`examine` says what it learned, and whether the fit will do. `names` are those that count."""
    for refits, returned in enumerate(fits):
        fit, notice = as_sampled(returned, names or returned.draws)
        learned, will_do = examine(fit)
        final = Final(fit, learned, refits, notice)
        if will_do:
            break
    return final
