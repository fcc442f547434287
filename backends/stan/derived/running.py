"""Running a derived program on the embedded Stan."""

from functools import cached_property
from typing import Any

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.derived.code import Underivable
from sbcray.backends.stan.derived.reading import Reading
from sbcray.backends.stan.derived.replicate import TALLY, tallying
from sbcray.backends.stan.engine import Bound, Engine, Lacking
from sbcray.backends.stan.program import StanProgram
from sbcray.errors import SBCError
from sbcray.values import Values


class Runner:
    """A program with its data. It pickles, and binds them once in each process.

    `blamed` is the statement that an error of the embedded Stan is laid to.
    """

    def __init__(self, program: StanProgram, data: Values, blamed: stan.Statement) -> None:
        self._data, self._blamed = data, blamed
        try:
            self._engine = Engine(program)
        except SBCError as error:
            raise Underivable(blamed, "gives a simulator that Stan refuses", f"\n{error}") from None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_bound"}

    @cached_property
    def _bound(self) -> Bound:
        try:
            return self._engine.bound(self._data, 1)
        except (RuntimeError, OverflowError, Lacking) as error:
            if not (isinstance(error, Lacking) or str(error).startswith("stanli compile")):
                raise SBCError(f"The Stan program refuses the data: {error}") from None
            reason = "gives a simulator that the embedded Stan cannot run"
            raise Underivable(self._blamed, reason, f"\n{error}") from None

    def outputs(self, seed: int, parameters: Values | None = None) -> Values | None:
        """None if the program raised an error."""
        bound = self._bound
        try:
            position = None if parameters is None else bound.position_of_draw(parameters)
            return self._engine.typed(bound.outputs(seed, position))
        except (ValueError, RuntimeError):
            return None

    def trials(self, truths: list[Values] | int) -> list[Values | None]:
        """The outputs at each truth, or so many times for a program with no parameters."""
        if isinstance(truths, int):
            return list(map(self._engine.typed, self._bound.repeated_outputs(1, None, truths)))
        return [self.outputs(seed, truth) for seed, truth in enumerate(truths, start=1)]


def blamed_in(reading: Reading) -> stan.Statement:
    """The first statement of the likelihood, or else the first that there is."""
    terms = reading.terms_of(*reading.responses) or reading.terms
    return terms[0].written if terms else reading.declared[reading.parameters[0]]


def tally_of(reading: Reading, data: Values) -> Values:
    """How often each element of each parameter and response is drawn. Empty ones are left out."""
    program = tallying(reading, reading.parameters + reading.responses)
    runner = Runner(program, data, blamed_in(reading))
    for seed in range(1, 20):  # each takes the parameters at another point
        outputs = runner.outputs(seed)
        if outputs is not None:
            return {k.removesuffix(TALLY): v for k, v in outputs.items() if k.endswith(TALLY)}
    raise Underivable(blamed_in(reading), "raises an error with these data", "Check its indices.")
