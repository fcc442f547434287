"""A Stan program as a `Model`, on the embedded Stan."""

import os
from functools import cached_property, partial
from typing import Any

import numpy as np

from sbcray.backends.stan.derived.posterior import StanReplicates
from sbcray.backends.stan.derived.predictive import StanPredictive
from sbcray.backends.stan.derived.reading import Reading
from sbcray.backends.stan.engine import Bound, Engine, Lacking
from sbcray.backends.stan.forward import StanForward
from sbcray.backends.stan.normalising import Normaliser
from sbcray.backends.stan.prior_text import prior_text
from sbcray.backends.stan.program import TEXT, StanProgram, StanSource
from sbcray.backends.stan.statements import declarations_of, program_with, statements_of
from sbcray.backends.stan.syntax import Type, all_of
from sbcray.errors import SBCError
from sbcray.model import Derived, Model, NoDensity, Normalised, NotThePrior, Source, Statement
from sbcray.usercode.fingerprint import fingerprint
from sbcray.values import Values, copied


class StanModel(Model):
    """`edited` is a program that sbcray made from the source, to stand in its place."""

    libraries = ("stanli",)
    calls_user_code = False
    first_index = 1
    simulates = False
    derives = True
    _last: tuple[Values, int, Bound] | None = None

    def __init__(self, source: StanSource, edited: StanProgram | None = None) -> None:
        self.source, self._edited = source, edited

    def __getstate__(self) -> dict[str, Any]:
        local = "_last", "_reading", "_normaliser"
        return {name: value for name, value in vars(self).items() if name not in local}

    def prepare(self) -> None:
        for cached in ("engine", "_reading", "_normaliser", "has_unit_vector"):
            vars(self).pop(cached, None)
        self._engines: dict[tuple[int, ...], Engine] = {}
        self._written = self.source.read()
        self.program = self._edited or self._written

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
        items = copied(items)
        bound = self.engine.bound(data | items, seed)
        self._last = items, seed, bound
        return bound

    @cached_property
    def has_unit_vector(self) -> bool:
        declared = all_of(Type, tuple(self.program.declarations("parameters")))
        return any(kind.name == "unit_vector" for kind in declared)

    def density(
        self, data: Values, seed: int = 1, statements: tuple[int, ...] | None = None
    ) -> Bound:
        if self.has_unit_vector:
            raise NoDensity("Stan gives a unit_vector a hidden length, which its density reads.")
        try:
            engine = self.engine if statements is None else self._engine_of(statements)
        except SBCError as error:  # CmdStan takes some programs that the embedded stanc refuses
            raise NoDensity(str(error).partition("\n")[0]) from None
        try:
            return self.bound(data, seed) if statements is None else engine.bound(data, seed)
        except Lacking as error:
            raise NoDensity(str(error).partition("\n")[0]) from None

    def _engine_of(self, statements: tuple[int, ...]) -> Engine:
        if statements not in self._engines:
            self._engines[statements] = Engine(program_with(self._reading, statements))
        return self._engines[statements]

    @cached_property
    def _reading(self) -> Reading:
        return Reading(self.program)

    def statements(self, data: Values) -> list[Statement]:
        if self.program.draws_data:
            raise NoDensity("Its transformed data are random, so each seed gives another density.")
        return statements_of(self._reading)

    @cached_property
    def _normaliser(self) -> Normaliser:
        return Normaliser(self._reading, partial(StanModel, self.source))

    def normalised(self, data: Values) -> Normalised:
        return self._normaliser(data)

    def listing(self, statements: list[Statement]) -> list[Source]:
        lines = zip(self._written.places, self._written.text.split("\n"), strict=True)
        return [Source(None if file == TEXT else file, line, code) for (file, line), code in lines]

    def declarations(self) -> dict[str, Statement]:
        return declarations_of(self._reading)

    def forward(
        self, data: Values, *, conditional: bool = False, needs_likelihood: bool = True
    ) -> StanForward:
        if not conditional:
            raise NotThePrior("a Stan program only states a density", "Use PriorDraws.")
        return StanForward(self.engine, data)

    def derived(self, data: Values, responses: list[str] | None, replicates: bool) -> Derived:
        kind = StanReplicates if replicates else StanPredictive
        derived = kind(self.engine, data, responses)
        if derived.to_sample:
            derived.sampled = StanModel(self.source, derived.to_sample)
        return derived

    def fitting(self, derived: Derived) -> "StanModel":
        assert isinstance(derived, StanPredictive | StanReplicates)
        return StanModel(self.source, derived.fitted(self.program))

    def given_data(self, data: Any) -> Any:
        if not isinstance(data, str | os.PathLike):
            return data
        from sbcray.backends.stan.data_file import read_data  # whose parser a worker need not load

        return read_data(data, wanted=self.source.read().words)

    def prior_text(self, data: Values) -> str:
        return prior_text(self.program, data)


def _identical(first: Values, second: Values) -> bool:
    same_names = first.keys() == second.keys()
    return same_names and all(np.array_equal(first[name], second[name]) for name in first)
