"""A NumPyro model function as a `Model`."""

from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from sbcray.backends.numpyro.density import NumPyroDensity
from sbcray.backends.numpyro.forward import NumPyroForward
from sbcray.backends.numpyro.normalising import Normaliser
from sbcray.backends.numpyro.programs import Program, Programs
from sbcray.backends.numpyro.sites import ModelFunction
from sbcray.backends.numpyro.statements import statements_of
from sbcray.errors import SBCError
from sbcray.model import Model, Normalised, Statement
from sbcray.usercode.fingerprint import fingerprint
from sbcray.values import Values


class NumPyroModel(Model):
    libraries = ("numpyro", "jax")

    def __init__(self, function: ModelFunction) -> None:
        self.function = function

    def __getstate__(self) -> dict[str, Any]:
        return {"function": self.function}

    @cached_property
    def programs(self) -> Programs:
        return Programs(self.function)

    def fingerprint(self) -> str:
        return fingerprint(self.function)

    def density(
        self, data: Values, seed: int = 1, statements: tuple[int, ...] | None = None
    ) -> NumPyroDensity:
        return NumPyroDensity(self.programs.for_data(data), data, statements)

    def statements(self, data: Values) -> list[Statement]:
        return statements_of(self.function, self.programs.for_data(data), data)

    @cached_property
    def _normalisers(self) -> WeakKeyDictionary[Program, Normaliser]:
        return WeakKeyDictionary()

    def normalised(self, data: Values) -> Normalised:
        program = self.programs.for_data(data)
        if program not in self._normalisers:
            self._normalisers[program] = Normaliser(self.function, program, data)
        return self._normalisers[program](self.density(data), data)

    def forward(
        self, data: Values, *, conditional: bool = False, needs_likelihood: bool = True
    ) -> NumPyroForward:
        return NumPyroForward(self.function, data)

    def checked_design(self, design: Any, has_simulate: bool) -> Any:
        raise SBCError("PriorDraws takes no NumPyro model. Use PriorPredictive.")
