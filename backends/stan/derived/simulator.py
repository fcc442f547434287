"""Stan programs that draw from another's prior and likelihood, in an order that works."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.derived.code import (
    ONE,
    ZERO,
    NoPriorPredictive,
    NotForward,
    expression,
    number,
    statements,
)
from sbcray.backends.stan.derived.cuts import cut, local, placed, program_of
from sbcray.backends.stan.derived.families import FAMILIES, FAMILIES_OF_TYPES, keeps_type
from sbcray.backends.stan.derived.inverses import DRAWN, Solution
from sbcray.backends.stan.derived.nodes import Draw, Term
from sbcray.backends.stan.derived.reading import Reading
from sbcray.backends.stan.derived.shapes import Shape
from sbcray.backends.stan.derived.sums import added
from sbcray.backends.stan.derived.writing import NO_LIMITS, bounds_of, code_of, until
from sbcray.backends.stan.program import StanProgram
from sbcray.errors import listed

GIVEN = "_given"
"""Ends the name under which a simulator reads a response as it was in the data."""

_UNIFORM = {"simplex": "dirichlet", "corr_matrix": "lkj_corr"}
_WITHOUT_DRAW = "cholesky_factor_corr", "unit_vector"

# Each sweep computes all again, and makes the one next draw.
_SWEPT = """{
  int sweep = 0;
  int draws = 1;
  while (sweep < draws) {
    sweep += 1;
    draws = 0;
    body();
  }
}"""


class Simulator:
    """Raises `NoPriorPredictive` where neither forward draws nor MCMC can give truths.

    Attributes:
        ranked: The transformed parameters that are a part of the truth.
    """

    def __init__(self, reading: Reading) -> None:
        self._reading, self._names = reading, reading.names
        self._parameters, self._responses = reading.parameters, reading.responses
        self._drawn = self._parameters + self._responses
        program, read, self._shapes = reading.program, reading.flow.read, reading.shapes
        self._transformed_data = program.blocks.get("transformed data", ())
        self._body = self._transformed_data + reading.body

        def fixed(block: str) -> list[str]:
            names = [name for name in program.declared(block) if name in self._kept]
            return [name for name in names if not read([name]) & {*self._responses}]

        self._kept = {node.name for node in self._body if isinstance(node, stan.Declaration)}
        self._constants = fixed("transformed data")
        self.ranked = list(filter(self._is_small, fixed("transformed parameters")))
        # A constraint cuts the prior off, so what has one is computed even if nothing reads it.
        wanted = {*self.ranked, *(variable.name for variable in reading.constraints)}
        self._computed = [name for name in fixed("transformed parameters") if name in wanted]
        self._refuse_without_prior()

    def _is_small(self, name: str) -> bool:
        """Whether it is sized as parameters are. One with an element for each row adds little."""

        def sizes(variable: str) -> set[str]:
            kind = self._reading.declared[variable].type
            return set(stan.names_in(kind.dimensions + kind.sizes))

        return sizes(name) <= {size for each in self._parameters for size in sizes(each)}

    def _refuse_without_prior(self) -> None:
        reading, responses = self._reading, {*self._responses}
        for name in self._drawn:
            variable = reading.declared[name]
            sizes = variable.type if name in self._parameters else replace(variable.type, bounds=())
            if read := reading.flow.read(stan.names_in(sizes)) & responses:
                reason = f"has a size or bound that reads the response {listed(sorted(read))}"
                raise NoPriorPredictive(variable, reason)
        for name in self._parameters:
            variable = reading.declared[name]
            has_factor = any(name in term.reads for term in reading.factors)
            if not (reading.terms_of(name) or has_factor or variable.type.is_bounded()):
                raise NoPriorPredictive(variable, "has no prior, and a flat one is improper")
        for term in reading.terms:
            for draw in term.draws:
                self._refuse_untraceable(term, draw)

    def _refuse_untraceable(self, term: Term, draw: Draw) -> None:
        name, reading = draw.solution.name, self._reading
        if draw.variate == "r" and reading.declared[name].type.name == "int":
            raise NoPriorPredictive(term.written, f"draws real numbers, and {name} holds integers")
        elements = stan.all_of(stan.Indexed, draw.solution.value)
        is_blend = reading.variates.data.intersection(map(stan.root_of, elements))
        if is_blend and not reading.flow.parameters_in(draw.law.variate):
            reason = "gives a density to a blend of several data items"
            raise NoPriorPredictive(term.written, reason)

    @cached_property
    def forward(self) -> StanProgram:
        """It draws parameters and responses. Raises `NotForward`."""
        return program_of(self._reading.program, self._drawing(self._drawn))

    @cached_property
    def of_prior(self) -> StanProgram | None:
        """It draws the parameters alone. None if they depend on a response."""
        if self._prior_reading_response:
            return None
        return program_of(self._reading.program, self._drawing(self._parameters))

    @cached_property
    def conditional(self) -> StanProgram:
        """It has the parameters, and draws the responses."""
        blocks = self._drawing(self._responses) | self._parameter_blocks()
        return program_of(self._reading.program, blocks)

    @cached_property
    def prior(self) -> StanProgram:
        """The prior's density."""
        return program_of(self._reading.program, self._fixed_blocks(()) | self._prior_blocks())

    @cached_property
    def with_prior(self) -> StanProgram:
        """It has the prior's density, and draws the responses."""
        blocks = self._drawing(self._responses) | self._prior_blocks()
        return program_of(self._reading.program, blocks)

    def _prior_blocks(self) -> stan.Blocks:
        if term := self._prior_reading_response:
            raise NoPriorPredictive(term.written, "is a prior that depends on a response")

        def stated(term: Term) -> stan.Body:
            is_jacobian = self._reading.is_jacobian_of(term, self._responses)
            return () if is_jacobian or term.names & {*self._responses} else term.stated

        model = local(cut(self._body, stated, [*self._constants, *self._computed]))
        return self._parameter_blocks() | {"model": model or (added(ZERO),)}

    def _parameter_blocks(self) -> stan.Blocks:
        return {
            "parameters": tuple(self._reading.program.declarations("parameters")),
            "transformed parameters": self._computing(),
        }

    @property
    def is_sequential(self) -> bool:
        """Whether some variable's elements depend on each other."""
        return any(map(self._is_cyclic, self._stages(self._drawn)))

    @property
    def swept(self) -> list[str]:
        """The responses whose every draw needs a sweep through what is computed from them."""
        stages = filter(self._is_cyclic, self._stages(self._responses))
        return [name for stage in stages if self._needs_sweeps(stage) for name in stage]

    @property
    def _prior_reading_response(self) -> Term | None:
        priors = [term for name in self._parameters for term in self._reading.terms_of(name)]
        return next((term for term in priors if term.reads & {*self._responses}), None)

    def _fixed_blocks(self, given: Collection[str]) -> stan.Blocks:
        data = []
        for variable in self._reading.program.declarations("data"):
            kind = variable.type
            if {*stan.names_in(kind.bounds)} & {*self._responses}:
                kind = replace(kind, bounds=())
            if variable.name in given:
                kind = kind.unconstrained()
                data.append(replace(variable, type=kind, name=variable.name + GIVEN))
            elif variable.name not in self._responses:
                data.append(replace(variable, type=kind))
        constants = cut(self._transformed_data, wanted=self._constants)
        return {"data": tuple(data), "transformed data": constants}

    def _computing(self) -> stan.Body:
        """The transformed parameters that read no response."""
        body = cut(self._reading.body, wanted=self._computed)
        shown = [n for n in body if isinstance(n, stan.Declaration) and n.name in self._computed]
        if len(shown) == sum(isinstance(node, stan.Declaration) for node in body):
            return body
        steps = [
            stan.Assignment(stan.Name(node.name), "=", node.value)
            if node in shown and node.value
            else node
            for node in body
            if node not in shown or node.value
        ]
        return (*(replace(node, value=None) for node in shown), *local(tuple(steps)))

    def _drawing(self, names: list[str]) -> stan.Blocks:
        parameters = [name for name in names if name in self._parameters]
        for term in self._reading.factors if parameters else ():
            raise NotForward(term.written, "is no draw")
        stages = self._stages(names)
        cyclic = {name for stage in stages for name in stage if self._is_cyclic(stage)}
        given = [name for name in names if name in self._responses]
        given = [name for name in given if name in cyclic or not self._is_whole(name)]
        body: list[stan.Statement] = []
        for name in names:
            variable = self._reading.declared[name]
            bounds = tuple(pair for pair in variable.type.bounds if pair[0] in ("lower", "upper"))
            start = stan.Name(name + GIVEN) if name in given else None
            body.append(replace(variable, type=replace(variable.type, bounds=bounds), value=start))
        known, waiting = self._constants + ([] if parameters else self._computed), set(parameters)
        for stage in stages:
            body += self._stage(stage, known)
            if waiting and waiting <= {*stage}:
                body += self._computing()
                known += self._computed
            waiting -= {*stage}
        return self._fixed_blocks(given) | {"generated quantities": tuple(body)}

    def _stages(self, names: list[str]) -> list[list[str]]:
        """Groups of variables, each after those that it depends on."""
        reach = {name: {name} | (self._inputs([name]) & {*names}) for name in names}
        for term in self._reading.terms:
            for name in term.names & {*names}:  # those of one mixture share its component
                reach[name] |= term.names & {*names}
        for through in names:
            for reached in reach.values():
                reached |= reach[through] if through in reached else set()
        responses = {*self._responses}
        order = sorted(names, key=lambda name: (bool(reach[name] & responses), len(reach[name])))
        stages = [[other for other in names if reach[other] == reach[name]] for name in order]
        return [stage for index, stage in enumerate(stages) if stage not in stages[:index]]

    def _inputs(self, stage: list[str]) -> set[str]:
        """What the stage's draws read."""
        declared = self._reading.declared
        kinds = tuple(declared[name].type for name in stage if name in self._parameters)
        of_types = self._reading.flow.read(stan.names_in(kinds))
        return {*stan.values_in(self._skeleton(stage)), *of_types}

    def _skeleton(self, stage: list[str]) -> stan.Body:
        """The stage with only what each draw reads, added to target, in the draw's place."""

        def inputs(draw: Draw) -> stan.Body:
            law, (_, element, value, *_) = draw.law, draw.solution
            indices = tuple(node.indices for node in stan.all_of(stan.Indexed, element))
            mass = stan.substituted(draw.mass, lambda node: ZERO if node == element else None)
            parts = (*law.arguments, law.truncation or ZERO, value, *sum(indices, ()))
            return (*mass, added(stan.Container("()", parts)))

        return cut(self._body, lambda term: term.drawing(stage, inputs), self._constants)

    def _is_cyclic(self, stage: list[str]) -> bool:
        return bool(self._inputs(stage) & {*stage})

    def _is_whole(self, name: str) -> bool:
        """Whether the text shows that every element is drawn, with no need of the given values."""
        variable = stan.Name(name)
        axes = Shape.of(self._reading.declared[name].type).axes
        ranges = [stan.Range(ONE, self._shapes.size(variable, axis)) for axis in range(axes)]
        draws = [draw for term in self._reading.terms_of(name) for draw in term.draws]
        if any(draw.variate == "c" for draw in draws) or stan.all_of(stan.Jump, self._reading.body):
            return False

        def covers(node: stan.Statement, loops: dict[stan.Expression, stan.Expression]) -> bool:
            match node:
                case Draw(solution=Solution(name=own, element=element)) if own == name:
                    indices = getattr(element, "indices", ())
                    overs = [loops.get(index) for index in dict.fromkeys(indices)]
                    is_spanned = overs == ranges[: len(indices)] and len(loops) == len(overs)
                    return is_spanned and getattr(element, "base", element) == variable
                case stan.For(counter, over, inner):
                    return any(covers(each, loops | {stan.Name(counter): over}) for each in inner)
                case Term(drawn=inner) | stan.Scope(inner):
                    return any(covers(each, loops) for each in inner)
            return False

        return any(covers(node, {}) for node in self._reading.body)

    def _stage(self, stage: list[str], known: list[str]) -> stan.Body:
        terms = self._reading.terms_of(*stage)
        if not terms:
            return self._flat(self._reading.declared[stage[0]])
        for name in {*stage} & {*self._parameters}:
            self._require_forward(name, stage)
        is_swept = self._is_cyclic(stage) and self._needs_sweeps(stage)
        counters = {name: self._names.unused(name) for name in ("sweep", "draws")}

        def code(draw: Draw) -> stan.Body:
            name = draw.solution.name
            kind, bounds = self._reading.declared[name].type, NO_LIMITS
            if name in self._parameters:
                bounds = bounds_of(kind, draw.solution.element, self._shapes)
            body = code_of(draw, name, name + GIVEN, kind, bounds, self._names)
            if is_swept:
                return statements("draws += 1; if (draws == sweep) body();", body=body, **counters)
            return body

        body = local(cut(self._body, lambda term: term.drawing(stage, code), known, stage))
        if is_swept:
            body = statements(_SWEPT, body=body, **counters)
        return placed(self._constrained(stage[0], body), terms[0].place)

    def _needs_sweeps(self, stage: list[str]) -> bool:
        """Whether what a draw reads of earlier ones is computed outside its own loop."""
        terms, skeleton = self._reading.terms_of(*stage), self._skeleton(stage)
        whole = {*stan.values_in(skeleton, elements=False)} & {*stage}
        if whole or ({*stage} & {*self._responses} and {*stage} & {*self._parameters}):
            reason = f"depends on {listed(stage)} as a whole, which it also draws"
            if {*stage} & {*self._responses}:
                raise NoPriorPredictive(terms[0].written, reason)
            raise NotForward(terms[0].written, reason)

        def is_apart(body: stan.Body) -> bool:
            direct = [n for n in body if not isinstance(n, stan.For | stan.While | stan.Scope)]
            flat = stan.all_of(stan.Statement, tuple(direct))
            draws_here = any(stan.assigned_by(node) == "target" for node in flat)
            is_reading = bool({*stan.values_in(tuple(direct))} & {*stage})
            inner = [getattr(node, "body", ()) for node in body if node not in direct]
            return (is_reading and not draws_here) or any(map(is_apart, inner))

        needs = is_apart(skeleton)
        if needs and any(term.is_mixture for term in terms):
            raise NoPriorPredictive(terms[0].written, "is a mixture that depends on earlier draws")
        return needs

    def _require_forward(self, name: str, stage: list[str]) -> None:
        reading = self._reading
        kind, varies = reading.declared[name].type, reading.flow.parameters_in
        for term in reading.terms_of(name):
            if varies(term.control) & {*stage}:
                raise NotForward(term.written, "runs only for some values of what it draws")
            for draw in term.draws:
                bounds = reading.cut_of(draw)
                is_scalar = draw.variate in ("r", None)
                is_cut = bounds != NO_LIMITS
                if varies(bounds) or (is_cut and (term.is_mixture or not is_scalar)):
                    raise NotForward(term.written, f"is cut off by the bounds of {name}")
                if not self._suits(draw, kind, stage):
                    raise NotForward(term.written, f"does not keep the constraint of a {kind.name}")

    def _suits(self, draw: Draw, kind: stan.Type, stage: list[str]) -> bool:
        family = draw.law.family
        if kind.is_plain() or kind.name in FAMILIES_OF_TYPES:
            return keeps_type(family, kind) or family not in FAMILIES
        name = draw.solution.name
        if kind.dimensions or len(stage) > 1:
            return False
        is_fixed = not self._inputs(stage) & {*self._drawn}
        if kind.name.endswith("ordered"):
            return is_fixed or self._is_exchangeable(name)
        is_normal = family == "normal" and number(draw.law.arguments[0]) == 0
        is_centred = kind.name == "sum_to_zero_vector" and (is_normal or family == "std_normal")
        return is_centred and is_fixed and self._is_exchangeable(name)

    def _is_exchangeable(self, name: str) -> bool:
        """Whether one statement gives all its elements one distribution."""
        [term, *others] = self._reading.terms_of(name)
        [draw, *more] = term.draws
        law, element = draw.law, draw.solution.element
        is_vectorised = isinstance(term.drawn[0], stan.For) and draw.solution.value == DRAWN
        counters = {*stan.names_in(element)}
        is_alike = not counters & {*stan.names_in((law.arguments, law.truncation))}
        return is_vectorised and is_alike and not (others or more) and self._is_whole(name)

    def _constrained(self, name: str, body: stan.Body) -> stan.Body:
        kind = self._reading.declared[name].type
        if name not in self._parameters:
            return body
        if kind.name == "sum_to_zero_vector":
            return body + statements("x -= mean(x);", x=name)
        if not kind.name.endswith("ordered"):
            return body
        if self._is_exchangeable(name):
            return body + statements("x = sort_asc(x);", x=name)
        return until(expression("max(abs(sort_asc(x) - x)) == 0", x=name), body, self._names)

    def _flat(self, variable: stan.Declaration) -> stan.Body:
        """The draw of a parameter that no statement gives a prior."""
        kind = variable.type
        if self._reading.flow.parameters_in(kind) or kind.name in _WITHOUT_DRAW:
            raise NotForward(variable, "has a flat prior that sbcray cannot draw from")
        sizes = kind.dimensions + (() if kind.name in _UNIFORM else kind.sizes)
        letters = ("i", "ij", "ik", "il", "im", "in")[: len(sizes)]
        counters = list(map(self._names.unused, letters))
        element: stan.Expression = stan.Name(variable.name)
        if counters:
            element = stan.Indexed(element, tuple(map(stan.Name, counters)))
        arguments: tuple[stan.Expression, ...] = (ONE,)
        if kind.name == "simplex":
            arguments = (expression("rep_vector(1, n)", n=kind.sizes[0]),)
        elif kind.name not in _UNIFORM:
            arguments = tuple(vars(bounds_of(kind, element, self._shapes)).values())
        law = stan.Distribution(element, _UNIFORM.get(kind.name, "uniform"), arguments)
        draw = Draw(Solution(variable.name, element), law, self._shapes.of(element))
        body = code_of(draw, variable.name, "", kind, NO_LIMITS, self._names)
        for counter, size in reversed(list(zip(counters, sizes, strict=True))):
            body = (stan.For(counter, stan.Range(ONE, size), body),)
        return placed(body, variable.place)
