"""What a program's density is read as. These stand in its syntax tree, in place of statements."""

from collections.abc import Callable, Collection
from dataclasses import field

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.derived.families import FAMILIES
from sbcray.backends.stan.derived.inverses import Solution
from sbcray.backends.stan.derived.shapes import Shape, Shapes
from sbcray.backends.stan.derived.sums import distribution_of, summands, truncated_by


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
    def variate(self) -> str | None:
        """The letter of the type that its family draws. None for a family of the user's."""
        return FAMILIES[self.law.family].variate if self.law.family in FAMILIES else None


class Term(stan.Statement):
    """A part of the density.

    Attributes:
        written: The user's statement, for messages.
        stated: Statements that add it to the density.
        drawn: Statements that hold its `Draw`s. Empty if it is no draw.
        reads: The parameters and data that it depends on.
        control: What decides whether and how often it is added.
        is_constant: It is no draw and reads no parameter, so only the evidence depends on it.
    """

    written: stan.Statement
    stated: stan.Body
    reads: frozenset[str]
    drawn: stan.Body = ()
    control: tuple[stan.Expression, ...] = ()
    is_constant: bool = False

    @property
    def draws(self) -> list[Draw]:
        return stan.all_of(Draw, self.drawn)

    @property
    def is_mixture(self) -> bool:
        """Whether it draws a component first."""
        return "categorical_rng" in stan.called(self.drawn)

    @property
    def names(self) -> set[str]:
        return {draw.solution.name for draw in self.draws}

    @property
    def summand(self) -> stan.Expression | None:
        """What it adds, if it is one ``target +=``."""
        match self.stated:
            case (stan.Assignment(stan.Name("target"), "+=", value),):
                return value
        return None

    @property
    def law(self) -> stan.Distribution | None:
        """The distribution, if it is one density and no more."""
        return distribution_of(self.summand or self.stated[0]) if len(self.stated) == 1 else None

    def drawing(self, names: Collection[str], code: Callable[[Draw], stan.Body]) -> stan.Body:
        """With `code` for each draw of these variables, and no other. Empty if it has none."""

        def written(node: stan.Statement) -> stan.Body:
            if not isinstance(node, Draw):
                return (node,)
            return code(node) if node.solution.name in names else ()

        return stan.rewritten(self.drawn, written) if self.names.intersection(names) else ()

    def truncated_by(self, other: "Term") -> stan.Distribution | None:
        """Its distribution with a truncation, if the other term is what would normalise that."""
        parts = list(summands(other.summand)) if other.summand else []
        return truncated_by(self.law, parts[0]) if self.law and len(parts) == 1 else None


class Addition(stan.Statement):
    """A statement of the user's that adds to the density, or cuts it off.

    Attributes:
        whole: All of it as one term, which adds exactly what the statement does.
        terms: One for each of its summands.
        shapes: Those of the variables in its scope.
    """

    whole: Term
    terms: tuple[Term, ...]
    shapes: Shapes


class Cases(stan.If):
    """Branches whose additions together make one `term`, which is the draw of a count."""

    term: Term = field(kw_only=True)
