"""What a program's density is read as. These stand in its syntax tree, in place of statements."""

from collections.abc import Iterator
from dataclasses import dataclass

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.derived.families import FAMILIES
from sbcray.backends.stan.derived.inverses import Solution
from sbcray.backends.stan.derived.shapes import Shape


@dataclass(frozen=True)
class Draw(stan.Statement):
    """One call of a random generator.

    Attributes:
        law: The distribution statement for this one element.
        shape: That of the solution's element.
        mass: For an integer with no generator, statements that add its log probability to target.
    """

    solution: Solution
    law: stan.Distribution
    shape: Shape
    mass: stan.Body = ()

    @property
    def is_real(self) -> bool:
        """Whether it is from one of Stan's families of a real scalar."""
        return self.law.family in FAMILIES and FAMILIES[self.law.family].variate == "r"


@dataclass(frozen=True)
class Term(stan.Statement):
    """A part of the density.

    Attributes:
        written: The user's statement, for messages.
        stated: Statements that add it to the density.
        drawn: Statements that hold its `Draw`s. Empty if it is no draw.
        reads: The parameters and data that it depends on.
        control: What decides whether and how often it is added.
    """

    written: stan.Statement
    stated: stan.Body
    reads: frozenset[str]
    drawn: stan.Body = ()
    control: tuple[stan.Expression, ...] = ()

    @property
    def draws(self) -> list[Draw]:
        return [node for node in stan.walk(self.drawn) if isinstance(node, Draw)]

    @property
    def is_mixture(self) -> bool:
        """Whether it draws a component first."""
        calls = (node for node in stan.walk(self.drawn) if isinstance(node, stan.Call))
        return any(call.function == "categorical_rng" for call in calls)

    @property
    def names(self) -> set[str]:
        return {draw.solution.name for draw in self.draws}


def terms_in(body: stan.Body) -> Iterator[Term]:
    return (node for node in stan.walk(body) if isinstance(node, Term))
