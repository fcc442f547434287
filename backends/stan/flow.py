"""What each variable of a Stan program is computed from.

Variables count by name, wherever they are assigned, so what a statement reads is never understated.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.program import StanProgram

COMPUTING = "transformed data", "transformed parameters", "model"


class Step(NamedTuple):
    """A statement that sets a variable, and the names that decide what it sets it to."""

    node: stan.Statement
    inputs: list[str]

    @property
    def left(self) -> stan.Expression | None:
        return getattr(self.node, "left", None)

    @property
    def value(self) -> stan.Expression | None:
        return getattr(self.node, "value", None)

    @property
    def result(self) -> stan.Expression | None:
        """What it sets the variable to, or the container whose elements it takes in turn."""
        match self.node:
            case stan.Assignment(left, operator, value) if operator != "=":
                return stan.Binary(left, operator.removesuffix("="), value)
            case stan.For(over=over) if not isinstance(over, stan.Range):
                return over
        return self.value


class Flow:
    def __init__(self, program: StanProgram) -> None:
        self.parameters = frozenset(program.declared("parameters"))
        self.roots = self.parameters | set(program.declared("data"))
        self.steps: dict[str, list[Step]] = defaultdict(list)
        self._read: dict[str, frozenset[str]] = {}
        self._note(tuple(node for name in COMPUTING for node in program.blocks.get(name, ())), ())

    def _note(self, body: stan.Body, control: tuple[stan.Expression, ...]) -> None:
        for node in body:
            name = stan.assigned_by(node)
            if name and name != "target":  # or each `target +=` would read what all others do
                own = node.over if isinstance(node, stan.For) else node
                self.steps[name].append(Step(node, stan.names_in((own, control))))
            match node:
                case stan.If(condition, then, otherwise):
                    self._note(then + otherwise, (*control, condition))
                case stan.For(over=header, body=inner) | stan.While(header, inner):
                    self._note(inner, (*control, header))
                case stan.Scope(inner):
                    self._note(inner, control)
            control += skipping(node)

    def feeding(self, names: Iterable[str]) -> list[Step]:
        """The steps that these names depend on."""
        reached = self._reached(names, lambda step: step.inputs)
        return [step for name in reached for step in self.steps.get(name, ())]

    def formulas(self, root: object) -> tuple[stan.Expression, ...]:
        """What is assigned to the variables that a part of the program depends on."""
        return tuple(step.value for step in self.feeding(stan.names_in(root)) if step.value)

    def read(self, names: Iterable[str]) -> frozenset[str]:
        """The parameters and data that these names depend on."""
        names = set(names)
        for name in names - self._read.keys():
            self._read[name] = self.roots.intersection(self._reached([name], lambda s: s.inputs))
        return frozenset[str]().union(*(self._read[name] for name in names))

    def parameters_in(self, root: object) -> frozenset[str]:
        """The parameters that a part of the program depends on."""
        return self.read(stan.names_in(root)) & self.parameters

    def values(self, root: object) -> frozenset[str]:
        """The parameters and data whose values make an expression, indices aside."""
        direct = partial(stan.values_in, indices=False)
        return self.roots.intersection(self._reached(direct(root), lambda s: direct(s.result)))

    def _reached(self, names: Iterable[str], inputs: Callable[[Step], Iterable[str]]) -> list[str]:
        reached: dict[str, None] = {}
        waiting = list(names)
        while waiting:
            name = waiting.pop()
            if name not in reached:
                reached[name] = None
                waiting += [each for step in self.steps.get(name, ()) for each in inputs(step)]
        return list(reached)


def skipping(node: stan.Statement) -> tuple[stan.Expression, ...]:
    """The condition under which a statement may skip those that follow it."""
    if isinstance(node, stan.If) and any(isinstance(n, stan.Jump) for n in stan.walk(node)):
        return (node.condition,)
    return ()
