"""The statements that add to a Stan program's density, and what each depends on.

Variables count by name, wherever they are assigned, so what a statement reads is never understated.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.printer import statement_text
from sbcray.backends.stan.program import TEXT, StanProgram
from sbcray.backends.stan.slicing import assigned_by, names_in, needed
from sbcray.model import Source, Statement

_DENSITIES = "_lpdf", "_lupdf", "_lpmf", "_lupmf", "_lcdf", "_lccdf"
_RESHAPING = "to_vector", "to_row_vector", "to_array_1d", "to_matrix", "col", "row", "segment"
COMPUTING = "transformed data", "transformed parameters", "model"


class _Located(NamedTuple):
    """A statement, and the names that decide whether and how often it runs."""

    node: stan.Statement
    control: frozenset[str]


class Terms:
    """
    Attributes:
        statements: One for each term, in the program's order.
        located: The node of each, and what controls it.
        declarations: One for each parameter, which reads its sizes and bounds.
    """

    def __init__(self, program: StanProgram) -> None:
        self._blocks = program.blocks
        self._parameters = set(program.declared("parameters"))
        self._roots = self._parameters | set(program.declared("data"))
        body = tuple(node for block in COMPUTING for node in self._blocks.get(block, ()))
        located = list(_located(body, frozenset()))
        self._assignments: dict[str, list[_Located]] = defaultdict(list)
        for each in located:
            name = assigned_by(each.node)
            if name and name != "target":  # or each `target +=` would read what all others do
                self._assignments[name].append(each)
        self.located = [term for each in located for term in self._terms_in(each)]
        order = {id(each.node): index for index, each in enumerate(located)}
        self.located.sort(key=lambda term: order[id(term.node)])
        self.statements = [self._statement(term) for term in self.located]
        self.declarations = {
            node.name: Statement(_source(node), frozenset(), self.read(names_in(node.type)))
            for node in program.declarations("parameters")
        }

    def program_with(self, statements: Collection[int]) -> StanProgram:
        """With only these terms, and only what they need."""
        dropped = {
            id(term.node) for index, term in enumerate(self.located) if index not in statements
        }
        blocks = {k: body for k, body in self._blocks.items() if k != "generated quantities"}
        computed = {
            name: stan.rewritten(blocks[name], lambda node: () if id(node) in dropped else [node])
            for name in COMPUTING
            if name in blocks
        }
        read = set(names_in(blocks.get("parameters")))
        # A transformed parameter's constraint cuts the density off, whoever reads it.
        for node in blocks.get("transformed parameters", ()):
            is_bounded = isinstance(node, stan.Declaration) and node.type.bounds
            name = assigned_by(node)
            if name and is_bounded and self.read([name]) <= self._parameters:
                read.add(name)
        return StanProgram.of(blocks | needed(computed, read))

    def _terms_in(self, each: _Located) -> list[_Located]:
        """A running sum such as brms's ``lprior`` stands for what is added to it."""
        match each.node:
            case stan.Assignment(stan.Name("target"), "+=", stan.Name(name)):
                steps = [a for a in self._assignments[name] if isinstance(a.node, stan.Assignment)]
                if steps and all(getattr(step.node, "operator", "") == "+=" for step in steps):
                    return [_Located(step.node, step.control | each.control) for step in steps]
            case stan.CallStatement(stan.Call("reject" | "fatal_error")):
                return [each]
            case stan.If() | stan.For() | stan.While() | stan.Scope() | stan.Declaration():
                return []
        return [each] if any(map(stan.adds_density, stan.walk(each.node))) else []

    def _statement(self, term: _Located) -> Statement:
        node = term.node
        read = names_in(node.value if isinstance(node, stan.Assignment) else node)
        feeding = self.feeding(read)
        sides = [side for each in (term, *feeding) for side in left_sides(each.node)]
        variates = {name for side in sides for name in self.values(side, set())}
        feeders = [
            Statement(_source(each.node), frozenset(), self.read(_inputs(each)))
            for each in feeding
            if _computes(each.node)
        ]
        return Statement(
            _source(node),
            frozenset(variates),
            self.read([*read, *term.control]),
            feeders=tuple(feeder for feeder in feeders if feeder.reads & self._parameters),
            transformed=any(map(self._is_transform, sides)),
        )

    def feeding(self, names: Collection[str]) -> list[_Located]:
        """The assignments that these names depend on."""
        seen, waiting, feeding = set(), list(names), []
        while waiting:
            name = waiting.pop()
            if name not in seen:
                seen.add(name)
                for assignment in self._assignments.get(name, ()):
                    feeding.append(assignment)
                    waiting += _inputs(assignment)
        return feeding

    def read(self, names: Collection[str]) -> frozenset[str]:
        """The parameters and data that these names depend on."""
        inputs = [name for assignment in self.feeding(names) for name in _inputs(assignment)]
        return frozenset(self._roots.intersection([*names, *inputs]))

    def values(self, expression: object, seen: set[str]) -> Iterator[str]:
        """The parameters and data whose values make an expression, indices aside."""
        match expression:
            case stan.Name(name) if name in self._roots:
                yield name
            case stan.Name(name) if name not in seen:
                seen.add(name)
                for assignment in self._assignments.get(name, ()):
                    node = assignment.node
                    yield from self.values(getattr(node, "value", None), seen)
                    if isinstance(node, stan.For) and not isinstance(node.over, stan.Range):
                        yield from self.values(node.over, seen)
            case stan.Indexed(base):
                yield from self.values(base, seen)
            case tuple():
                for part in expression:
                    yield from self.values(part, seen)
            case stan.Expression() if not isinstance(expression, stan.Name):
                yield from self.values(tuple(vars(expression).values()), seen)

    def _is_transform(self, side: stan.Expression) -> bool:
        match side:
            case stan.Indexed(base) | stan.Unary("'", base):
                return self._is_transform(base)
            case stan.Call(function, (first, *_)) if function in _RESHAPING:
                return self._is_transform(first)
            case stan.Name(name) if name in self._roots:
                return False
        return bool(self._parameters.intersection(self.values(side, set())))


def _located(body: stan.Body, control: frozenset[str]) -> Iterator[_Located]:
    for node in body:
        yield _Located(node, control)
        match node:
            case stan.If(condition, then, otherwise):
                yield from _located(then + otherwise, control | set(names_in(condition)))
                if any(isinstance(inner, stan.Jump) for inner in stan.walk(node)):
                    control |= set(names_in(condition))
            case stan.For(over=header, body=inner) | stan.While(header, inner):
                yield from _located(inner, control | set(names_in(header)))
            case stan.Scope(inner):
                yield from _located(inner, control)


def _inputs(assignment: _Located) -> list[str]:
    node = assignment.node
    return [*names_in(node.over if isinstance(node, stan.For) else node), *assignment.control]


def _computes(node: stan.Statement) -> bool:
    return getattr(node, "value", None) is not None


def left_sides(node: stan.Statement) -> Iterator[stan.Expression]:
    """What a statement gives a density to."""
    if isinstance(node, stan.Distribution):
        yield node.variate
    for part in stan.walk(getattr(node, "value", None)):
        if isinstance(part, stan.Call) and part.function.endswith(_DENSITIES):
            yield part.arguments[0]


def _source(node: stan.Statement) -> Source:
    file, line = node.place or (None, None)
    return Source(None if file == TEXT else file, line, statement_text(node))
