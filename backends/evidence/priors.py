"""Which of a model's statements are its prior, and how much of that has a known mass."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from sbcray.errors import SBCError, quoted
from sbcray.model import Statement
from sbcray.screen.parts import parts_of

_EITHER = (
    "could belong to the prior or to the likelihood. State a likelihood as the distribution of "
    "its data, and a prior as that of its parameter, with no constant: sbcray supplies it."
)


def improper(names: Iterable[str], evidence: str = "is improper") -> SBCError:
    return SBCError(
        f"The prior of {quoted(names)} {evidence}, so it cannot be normalised, and a Bayes factor "
        "would be arbitrary. Give it a proper prior."
    )


def refusal(statement: Statement, reason: str = _EITHER) -> SBCError:
    file, line, code = statement.source
    place = f"{file or 'the model'}, line {line}" if line else "the model"
    text = code.strip().partition("\n")[0]
    return SBCError(f"The evidence cannot be computed: in {place}, `{text}` {reason}")


def function_of(name: str) -> str:
    """What stands among a model's responses for a transform that has no Jacobian."""
    return f"a function of {name}"


class Rest(NamedTuple):
    """What is left of a prior once all that has a known mass is summed out."""

    parameters: frozenset[str]
    statements: tuple[int, ...]


class Prior:
    """
    Attributes:
        statements: By their place in the model's list.
        constants: Those of them that read no parameter.
        hidden: The parameters that its terms with no variate read, and may give a prior to.
        responses: The data that the other statements give a density to.
        has_jacobian: One of those others is a term of the responses alone.
    """

    def __init__(self, statements: Sequence[Statement], parameters: Collection[str]) -> None:
        self._parameters = frozenset(parameters)
        variates = frozenset[str]().union(*(statement.variates for statement in statements))
        self.responses = variates - self._parameters
        parts = parts_of(statements, [], self._parameters, self.responses)
        self.statements = {index: statements[index] for index in parts.prior}
        likelihood = [statements[index] for index in parts.likelihood]
        unclear = [s for s in statements if s not in (*self.statements.values(), *likelihood)]
        pure = {k for s in likelihood if not s.variates & self._parameters for k in s.variates}
        # A left side such as `w * beta` may be a residual, or a soft constraint.
        unclear += [s for s in likelihood if pure and s.variates and not s.variates & pure]
        if likelihood and unclear:  # with no other likelihood, they are it
            raise refusal(unclear[0])
        if not (likelihood or unclear):
            raise SBCError(
                "The model gives no data a density, so it has no evidence. State its likelihood as "
                "the distribution of a data item."
            )
        self.constants = [k for k, s in self.statements.items() if not s.reads & self._parameters]
        bare = [statement for statement in self.statements.values() if not statement.variates]
        self.hidden = {name for statement in bare for name in statement.reads}
        self.has_jacobian = any(not (s.variates or s.reads & self._parameters) for s in likelihood)

    def with_constants(self, rest: Rest) -> list[int]:
        """For a density that keeps them: the rest's mass must then hold them too."""
        if self.constants and not (rest.parameters and self.responses):
            raise refusal(self.statements[self.constants[0]])
        return sorted([*rest.statements, *self.constants])

    def of(self, name: str) -> list[int]:
        """The statements that give this parameter a density."""
        return [index for index, statement in self.statements.items() if name in statement.variates]

    def rest(
        self,
        normalised: Collection[str],
        declarations: Mapping[str, Statement] = MappingProxyType({}),
        cut: Collection[str] = (),
    ) -> Rest:
        """A parameter sums out if it is `normalised` given the others, and no other reads it.

        Those that a constraint elsewhere may `cut` all stay.
        """
        left = set(self._parameters)
        kept = {index: s for index, s in self.statements.items() if s.reads & left}

        def read(without: str) -> set[str]:
            readers = [s for s in kept.values() if s.variates != {without}]
            readers += [declarations[name] for name in left if name in declarations]
            return {name for reader in readers for name in reader.reads}

        while leaves := {p for p in left if p in normalised and p not in {*cut, *read(p)}}:
            left -= leaves
            kept = {index: s for index, s in kept.items() if not s.variates & leaves}
        for statement in kept.values():
            if statement.reads & self.responses:
                reason = "is a prior that reads the response, so it has no one mass."
                raise refusal(statement, reason)
        return Rest(frozenset(left), tuple(kept))
