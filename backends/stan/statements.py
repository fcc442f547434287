"""The terms of a Stan program as the `Statement`s that every library gives."""

from collections.abc import Collection
from dataclasses import replace

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.derived.flaws import unnormalised
from sbcray.backends.stan.derived.nodes import Term
from sbcray.backends.stan.derived.reading import Reading
from sbcray.backends.stan.derived.shapes import picked_from
from sbcray.backends.stan.derived.sums import left_sides
from sbcray.backends.stan.flow import Flow
from sbcray.backends.stan.printer import statement_text
from sbcray.backends.stan.program import TEXT, StanProgram
from sbcray.model import Source, Statement


def statements_of(reading: Reading) -> list[Statement]:
    """One for each of its additions."""
    flaws = {id(flaw.statement): flaw for flaw in unnormalised(reading)}
    statements = []
    for addition in reading.additions:
        flaw = flaws.get(id(addition.whole.written))
        text = f"This statement {flaw.reason}. {flaw.advice}" if flaw else ""
        statements.append(replace(statement_of(addition.whole, reading.flow), flaw=text))
    return statements


def statement_of(term: Term, flow: Flow) -> Statement:
    sides = tuple(map(picked_from, left_sides((term.stated, flow.formulas(term.stated)))))
    steps = [step for step in flow.feeding(stan.names_in(term.stated)) if step.value]
    feeders = [Statement(source_of(s.node), frozenset(), flow.read(s.inputs)) for s in steps]
    computed = tuple(side for side in sides if getattr(side, "name", None) not in flow.roots)
    return Statement(
        source_of(term.written),
        flow.values(sides),
        term.reads,
        feeders=tuple(feeder for feeder in feeders if feeder.reads & flow.parameters),
        transformed=bool(flow.values(computed) & flow.parameters),
    )


def declarations_of(reading: Reading) -> dict[str, Statement]:
    """One for each parameter, which reads what its sizes and bounds do."""
    return {
        v.name: Statement(source_of(v), frozenset(), reading.flow.read(stan.names_in(v.type)))
        for v in reading.program.declarations("parameters")
    }


def program_with(reading: Reading, statements: Collection[int]) -> StanProgram:
    """With only these statements, and the constraints that hold whatever the data are."""
    flow, kept = reading.flow, {id(reading.additions[index]) for index in statements}
    constraints = [v for v in reading.constraints if flow.read([v.name]) <= flow.parameters]
    blocks = reading.blocks_with(lambda a: a.whole.stated if id(a) in kept else (), constraints)
    return StanProgram.of(blocks)


def source_of(node: stan.Statement) -> Source:
    file, line = node.place or (None, None)
    return Source(None if file == TEXT else file, line, statement_text(node))
