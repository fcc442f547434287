"""Which variable a distribution statement draws, and one element at a time."""

from collections.abc import Collection
from dataclasses import replace

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.derived.code import ONE, Names, number
from sbcray.backends.stan.derived.families import FAMILIES
from sbcray.backends.stan.derived.inverses import DRAWN, Solution, solutions
from sbcray.backends.stan.derived.nodes import Draw
from sbcray.backends.stan.derived.shapes import RESHAPING, Shapes
from sbcray.backends.stan.derived.sums import added, call_of, laws_in
from sbcray.backends.stan.flow import COMPUTING, Flow
from sbcray.backends.stan.program import StanProgram


class Variates:
    """
    Args:
        data: The items that may be drawn. They may be transformed data, which are then taken as
            they are, and not traced to the data that they come from.
    """

    def __init__(
        self, program: StanProgram, flow: Flow, data: Collection[str], names: Names
    ) -> None:
        self.flow, self.names, self.data = flow, names, set(data)
        functions = stan.all_of(stan.Function, program.blocks.get("functions"))
        self.functions = {function.name: function for function in functions}
        body = tuple(node for block in COMPUTING for node in program.blocks.get(block, ()))
        self._formulas = _formulas(body, flow)
        self._stated = {stan.root_of(_unwrapped(law.variate)) for law in laws_in(body)}

    def is_constant(self, variate: stan.Expression) -> bool:
        return not self.flow.values(variate) and stan.root_of(variate) not in self.data

    def with_densities(self, value: stan.Expression) -> stan.Expression:
        """With their formulas in place of the variables that hold a density."""
        changes: dict[stan.Expression, stan.Expression] = {}
        for name in stan.names_in(value):
            indices, formula = self._formulas.get(name, ((), None))
            if formula and not indices and laws_in(formula):
                changes[stan.Name(name)] = formula
        return stan.with_parts(value, changes)

    def drawn(self, law: stan.Distribution, shapes: Shapes) -> stan.Body:
        """Statements that draw what a law gives a density to. Empty if there are none."""
        family = FAMILIES.get(law.family)
        if family is None:
            return self._of_users(law, shapes)
        at = stan.Name(self.names.unused("i"))
        stored: list[stan.Declaration] = []

        def store(whole: stan.Expression) -> stan.Expression:
            kind = shapes.of(whole)
            if kind.dimensions:  # which may be of integers
                return whole
            name = self.names.new("values")
            declared = stan.Type(kind.kind, sizes=(count,))
            stored.append(stan.Declaration(declared, name, whole))
            return stan.Name(name)

        parts = zip((law.variate, *law.arguments), family.variate + family.arguments, strict=False)
        repeated = [(part, _is_repeated(letter, part, shapes)) for part, letter in parts]
        counts = [shapes.size(part) for part, is_repeated in repeated if is_repeated]
        if not counts:
            return self._single(law, shapes)
        count = counts[0]
        variate, *arguments = (
            shapes.element(part, at, store) if is_repeated else part
            for part, is_repeated in repeated
        )
        limits = law.truncation and stan.Range(
            *(end and shapes.element(end, at, store) for end in vars(law.truncation).values())
        )
        single = stan.Distribution(variate, law.family, tuple(arguments), limits)
        draws = self._single(single, shapes)
        loop = stan.For(at.name, stan.Range(ONE, count), draws)
        return (*stored, loop) if draws else ()

    def _of_users(self, law: stan.Distribution, shapes: Shapes) -> stan.Body:
        if f"{law.family}_rng" in self.functions:
            return self._single(law, shapes)
        mass = call_of(law, "lpmf", law.variate)
        if mass.function in self.functions and not law.truncation:
            return self.enumerated(law.variate, (added(mass),), shapes)
        return ()

    def enumerated(self, variate: stan.Expression, mass: stan.Body, shapes: Shapes) -> stan.Body:
        """The draw of one integer, whose log probability these statements add."""
        name = stan.root_of(variate)
        if name not in self.data or shapes.of(variate).axes or shapes.types[name].name != "int":
            return ()
        law = stan.Distribution(variate, "", ())
        return (Draw(Solution(name, variate), law, shapes.of(variate), mass),)

    def _single(self, law: stan.Distribution, shapes: Shapes) -> stan.Body:
        variate = law.variate
        if shapes.of(variate).axes:
            variate = _unwrapped(variate) if law.family in FAMILIES else variate
        while formula := self._formula(variate, shapes):
            variate = formula
        if isinstance(variate, stan.Ternary):
            branches = [
                self._single(replace(law, variate=side), shapes)
                for side in (variate.then, variate.otherwise)
            ]
            return (stan.If(variate.condition, *branches),) if all(branches) else ()
        solution = self._solution(variate, shapes)
        if solution is None:
            return ()
        return (Draw(solution, replace(law, variate=variate), shapes.of(solution.element)),)

    def _solution(self, variate: stan.Expression, shapes: Shapes) -> Solution | None:
        every = list(solutions(variate, lambda side: self._formula(side, shapes)))
        if [solution.value for solution in every] == [DRAWN]:
            return every[0] if every[0].name in self.data | self.flow.parameters else None
        if shapes.of(variate).axes:
            return None
        of_data_alone = not self.flow.parameters_in(variate)
        usable: list[tuple[bool, int, int, Solution]] = []
        for solution in every:
            name, is_indexed = solution.name, isinstance(solution.element, stan.Indexed)
            is_free = name in self.flow.parameters - self._stated
            is_response = name in self.data and (is_indexed or of_data_alone)
            if not (is_free or is_response) or name in stan.values_in(solution.value):
                continue
            kind = shapes.types[name]
            lower = number(dict(kind.bounds).get("lower"))
            keeps_sign = not solution.unsigned or (lower is not None and lower >= 0)
            keeps_whole = kind.name != "int" or not (solution.bent or solution.scales)
            if keeps_sign and keeps_whole:
                usable.append((not is_indexed, len(solution.scales), len(usable), solution))
        return min(usable)[-1] if usable else None

    def _formula(self, side: stan.Expression, shapes: Shapes) -> stan.Expression | None:
        """That of a computed variable, or of one of its elements."""
        name = stan.root_of(side)
        if name in self.data or name not in self._formulas:
            return None
        indices = _indices(side)
        pattern, formula = self._formulas[name]
        if len(indices) < len(pattern) or any(map(shapes.is_multiple, indices)):
            return None
        formula = stan.with_parts(formula, dict(zip(pattern, indices, strict=False)))
        for index in indices[len(pattern) :]:
            formula = shapes.element(formula, index)
        return formula


def _is_repeated(letter: str, part: stan.Expression, shapes: Shapes) -> bool:
    """Whether it holds many of what a family takes one of."""
    shape = shapes.of(part)
    by_letter = {"r": shape.axes, "i": shape.axes, "v": shape.dimensions, "x": shape.axes > 1}
    return bool(by_letter.get(letter))


def _unwrapped(variate: stan.Expression) -> stan.Expression:
    match variate:
        case stan.Unary("'", operand):
            return _unwrapped(operand)
        case stan.Call(function, (operand,)) if function in RESHAPING:
            return _unwrapped(operand)
        case stan.Call("col", (whole, column)):
            return stan.Indexed(whole, (stan.Range(None, None), column))
        case stan.Call("row", (whole, row)):
            return stan.Indexed(whole, (row,))
    return variate


def _formulas(
    body: stan.Body, flow: Flow
) -> dict[str, tuple[tuple[stan.Expression, ...], stan.Expression]]:
    """For variables that one statement gives their value: its loops' indices, and that value.

    The value must mean the same wherever it is put, so what it reads may not change meanwhile.
    """
    loops = [node for node in stan.walk(body) if isinstance(node, stan.For | stan.While)]
    counters = {stan.Name(loop.variable) for loop in loops if isinstance(loop, stan.For)}
    steps = {name: [step for step in each if step.value] for name, each in flow.steps.items()}
    whole = {name: [s.node for s in each if not _indices(s.left)] for name, each in steps.items()}
    changing = {name for name, each in whole.items() if len(each) > 1}
    looped = {id(node) for loop in loops for node in stan.walk(loop)}
    passing = {name for name, each in whole.items() if any(id(step) in looped for step in each)}
    formulas = {}
    for name, [step] in ((name, each) for name, each in steps.items() if len(each) == 1):
        indices, read = _indices(step.left), set(stan.names_in(step.result))
        is_stable = not read & (changing | {name} | (passing if indices else set()))
        if step.result and is_stable and counters.issuperset(indices):
            formulas[name] = indices, step.result
    return formulas


def _indices(element: stan.Expression | None) -> tuple[stan.Expression, ...]:
    return _indices(element.base) + element.indices if isinstance(element, stan.Indexed) else ()
