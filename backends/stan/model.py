"""A Stan program as a `Model`, on the embedded Stan."""

from functools import cached_property
from typing import Any

import numpy as np

from sbcray.backends.stan.density import StanDensity
from sbcray.backends.stan.engine import Bound, Engine
from sbcray.backends.stan.forward import StanForward
from sbcray.backends.stan.prior_text import prior_text
from sbcray.backends.stan.program import StanSource
from sbcray.backends.stan.syntax import Type, walk
from sbcray.model import Model, NoDensity, NotThePrior
from sbcray.usercode.fingerprint import fingerprint
from sbcray.values import Values, copied


class StanModel(Model):
    libraries = ("stanli",)
    simulates = False
    _last: tuple[Values, int, Bound] | None = None

    def __init__(self, source: StanSource) -> None:
        self.source = source

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None}

    def prepare(self) -> None:
        vars(self).pop("engine", None)
        self.program = self.source.read()

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.program)

    def fingerprint(self) -> str:
        return fingerprint(self.program.code)

    def bound(self, data: Values, seed: int) -> Bound:
        """Binding large data costs as much as a short fit, so the last binding is kept."""
        items = {name: data[name] for name in self.program.declared("data") if name in data}
        if self._last:
            last_items, last_seed, bound = self._last
            if _identical(items, last_items) and (seed == last_seed or not self.program.draws_data):
                return bound
        bound = self.engine.bound(data, seed)
        self._last = copied(items), seed, bound
        return bound

    @property
    def has_unit_vector(self) -> bool:
        declared = walk(tuple(self.program.declarations("parameters")))
        return any(isinstance(node, Type) and node.name == "unit_vector" for node in declared)

    def density(self, data: Values, seed: int = 1) -> StanDensity:
        if self.has_unit_vector:
            raise NoDensity("Stan gives a unit_vector a hidden length, which its density reads.")
        return StanDensity(self.bound(data, seed))

    def forward(
        self, data: Values, *, conditional: bool = False, needs_likelihood: bool = True
    ) -> StanForward:
        if not conditional:
            raise NotThePrior("a Stan program only states a density", "Use PriorDraws.")
        return StanForward(self.engine, data)

    def prior_text(self, data: Values) -> str:
        return prior_text(self.program, data)


def _identical(first: Values, second: Values) -> bool:
    same_names = first.keys() == second.keys()
    return same_names and all(np.array_equal(first[name], second[name]) for name in first)
