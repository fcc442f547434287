"""The one reading of a Stan program's density.

The screen's statements, the constants of a Bayes factor and the derived simulator all come from it.
It refuses nothing: what it cannot read as a draw stays a term, and each of those decides on that.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.derived import sums
from sbcray.backends.stan.derived.code import ONE, Names, statements
from sbcray.backends.stan.derived.cuts import needed, placed
from sbcray.backends.stan.derived.families import FAMILIES
from sbcray.backends.stan.derived.mixtures import mixture_of
from sbcray.backends.stan.derived.nodes import Addition, Cases, Draw, Term
from sbcray.backends.stan.derived.shapes import Shape, Shapes
from sbcray.backends.stan.derived.variates import Variates
from sbcray.backends.stan.derived.writing import bounds_of, cutting
from sbcray.backends.stan.flow import Flow, skipping
from sbcray.backends.stan.program import StanProgram

_COMPUTED = "transformed parameters"
_OUTER = "data", "transformed data", "parameters", _COMPUTED

Control = tuple[stan.Expression, ...]


class Reading:
    """A program whose terms are told apart.

    Args:
        observed: The responses. By default, all the data that a statement gives a density to.
        as_transformed: A response may be a transformed data item, as it stands.

    Attributes:
        declared: The variables of the blocks before the model.
        shapes: Those of these variables.
        additions: The statements that add to the density or cut it off, in the program's order.
        constraints: The transformed parameters whose checks may cut the density off too.
        body: The transformed parameters and the model, with `terms` in place of the additions.
        terms: Those of the additions, but constants. Those that make one draw together are joined.
        responses: The data that are drawn.
        factors: The terms that are no draw. They shape the prior.
        jacobians: The terms that are taken for the Jacobian of a transformed left side.
    """

    def __init__(
        self,
        program: StanProgram,
        observed: Collection[str] | None = None,
        as_transformed: bool = False,
    ) -> None:
        self.program, self.observed = program, observed
        self.flow, self.names = Flow(program), Names(program.blocks)
        self.declared = {v.name: v for block in _OUTER for v in program.declarations(block)}
        self.parameters, self.data = program.declared("parameters"), program.declared("data")
        drawable = set(self.data if observed is None else observed)
        for name in program.declared("transformed data") if as_transformed else ():
            if observed is None or self.flow.read([name]) & set(observed):
                drawable.add(name)
        self.variates = Variates(program, self.flow, drawable, self.names)
        types = {name: function.returns for name, function in self.variates.functions.items()}
        self.shapes = Shapes(types | {name: v.type for name, v in self.declared.items()})
        self._rejecting = _rejecting(program.blocks.get("functions", ()))
        self.constraints = list(filter(self._is_checked, program.declarations(_COMPUTED)))

        computed, model = program.blocks.get(_COMPUTED, ()), program.blocks.get("model", ())
        self._sums = sums.RunningSums(computed + model)
        self._computed = self._read(computed, self.shapes, ())
        self._model = self._read(model, self.shapes, (), computed)
        self.additions = stan.all_of(Addition, self._computed + self._model)

        self.body = self._joined(self._computed + self._model)
        self.terms = stan.all_of(Term, self.body)
        drawn = {name for term in self.terms for name in term.names}
        self.responses = [name for name in self.declared if name in drawn & drawable]
        others = [term for term in self.terms if not term.drawn]
        self.jacobians = [term for term in others if self._is_jacobian(term)]
        self.factors = [term for term in others if not self._is_jacobian(term)]

    def terms_of(self, *names: str) -> list[Term]:
        """Those that draw any of these variables."""
        return [term for term in self.terms if term.names.intersection(names)]

    def blocks_with(
        self,
        code: Callable[[Addition], stan.Body],
        constraints: Collection[stan.Declaration],
        parameters: Collection[str] | None = None,
    ) -> stan.Blocks:
        """The program with `code` for each addition, these constraints, and only what they need."""

        def change(node: stan.Statement) -> stan.Body:
            if isinstance(node, Addition):
                return placed(code(node) or _bare(node.whole.stated), node.place)
            return () if isinstance(node, stan.CallStatement) else (node,)

        source = self.program.blocks
        kept = self.parameters if parameters is None else parameters
        declared = tuple(self.declared[name] for name in self.parameters if name in kept)
        blocks = {name: source.get(name, ()) for name in ("data", "transformed data")}
        blocks |= {_COMPUTED: self._computed, "model": self._model}
        blocks = {name: stan.rewritten(body, change) for name, body in blocks.items()}
        blocks = needed(blocks, [*stan.names_in(declared), *(each.name for each in constraints)])
        if sums.TARGET in stan.walk(
            blocks[_COMPUTED]
        ):  # a running sum, in a block that has no target
            total = self.names.unused("added")
            steps = stan.renamed(blocks[_COMPUTED], {"target": total})
            blocks[_COMPUTED] = statements("real total = 0;", total=total) + steps
            blocks["model"] += (sums.added(stan.Name(total)),)
        return blocks | {"functions": source.get("functions", ()), "parameters": declared}

    def cut_of(self, draw: Draw) -> stan.Range:
        """Those of its variable's bounds that may leave out a part of its distribution."""
        kind = self.declared[draw.solution.name].type
        return cutting(bounds_of(kind, draw.solution.element, self.shapes), draw.law)

    def rejects(self, root: object) -> list[stan.Call]:
        """The calls in it that may reject some values of the parameters."""
        calls = [call for call in stan.all_of(stan.Call, root) if call.function in self._rejecting]
        return [call for call in calls if self.flow.parameters_in(call)]

    def _is_checked(self, variable: stan.Declaration) -> bool:
        formulas = self.flow.formulas(stan.Name(variable.name))
        return variable.type.is_constrained() or bool(self.rejects(formulas))

    def _read(
        self, body: stan.Body, shapes: Shapes, control: Control, before: stan.Body = ()
    ) -> stan.Body:
        """`control` decides whether and how often the body runs."""
        shapes = shapes.within(body)
        read: list[stan.Statement] = []
        for index, written in enumerate(body):
            for node in self._sums.direct(written, shapes):
                read.append(self._node(written, node, shapes, control, before + body[:index]))
            control += skipping(written)
        return tuple(read)

    def _node(
        self,
        written: stan.Statement,
        node: stan.Statement,
        shapes: Shapes,
        control: Control,
        before: stan.Body,
    ) -> stan.Statement:
        term = partial(self._term, written, control)
        match node:
            case stan.If(condition, then, otherwise):
                branch = self._sums.without((node,), shapes)
                drawn = self._enumerated(branch, shapes)
                sides = [self._read(s, shapes, (*control, condition)) for s in (then, otherwise)]
                if drawn:
                    return Cases(condition, *sides, term=term(branch, drawn), place=node.place)
                return stan.If(condition, *sides, place=node.place)
            case stan.For(over=over) if not isinstance(over, stan.Range):
                return self._node(written, _by_index(node, shapes), shapes, control, before)
            case stan.For(over=header) | stan.While(header):
                return replace(node, body=self._read(node.body, shapes, (*control, header)))
            case stan.Scope(inner):
                return stan.Scope(self._read(inner, shapes, control))
            case stan.Distribution():
                terms = [term((node,), self.variates.drawn(node, shapes))]
            case stan.Assignment(stan.Name("target"), "+=", value):
                parts = sums.summands(self.variates.with_densities(value))
                terms = [self._summand(part, term, before, shapes) for part in parts]
            case _ if any(map(stan.adds_density, stan.walk(node))):
                terms = [term((node,))]
            case stan.CallStatement(call) if call.function in self._rejecting:
                terms = [self._unless_constant(term((node,)))]
            case _:
                return node
        whole = terms[0] if len(terms) == 1 else term((node,))
        return Addition(replace(whole, stated=(node,)), tuple(terms), shapes, place=node.place)

    def _term(
        self, written: stan.Statement, control: Control, stated: stan.Body, drawn: stan.Body = ()
    ) -> Term:
        stated = stan.rewritten(stated, lambda node: [replace(node, place=written.place)])
        reads = self.flow.read(stan.names_in((stated, control)))
        return Term(written, stated, reads, drawn, control, place=written.place)

    def _unless_constant(self, term: Term) -> Term:
        return replace(term, is_constant=not term.reads & self.flow.parameters)

    def _summand(
        self, summand: stan.Expression, term: "partial[Term]", before: stan.Body, shapes: Shapes
    ) -> Term:
        law, stated = sums.distribution_of(summand), (sums.added(summand),)
        if law and (drawn := self.variates.drawn(law, shapes)):
            return term(stated, drawn)
        plain = self._unless_constant(term(stated))
        mixture = not plain.is_constant and mixture_of(summand, before, self.variates, shapes)
        return term(*mixture) if mixture else plain

    def _enumerated(self, body: stan.Body, shapes: Shapes) -> stan.Body:
        """For branches on a count that together give its probability, as in zero inflation."""
        [branch] = body
        assert isinstance(branch, stan.If)
        stated = (law.variate for law in sums.laws_in(branch))
        variates = {variate for variate in stated if not self.variates.is_constant(variate)}
        sides = branch.body, branch.otherwise
        both_add = all(any(map(stan.adds_density, stan.walk(side))) for side in sides)
        if len(variates) != 1 or not both_add or not variates & set(stan.walk(branch.condition)):
            return ()
        mass = stan.rewritten(body, _with_constants)
        local = {node.name for node in stan.all_of(stan.Declaration, mass)} | {"target"}
        for node in stan.walk(mass):
            changes_other = (
                isinstance(node, stan.Assignment) and stan.root_of(node.left) not in local
            )
            if changes_other or isinstance(node, stan.Distribution | stan.CallStatement):
                return ()
        return self.variates.enumerated(variates.pop(), mass, shapes)

    def _joined(self, body: stan.Body) -> stan.Body:
        joined: list[stan.Statement] = []
        for node in body:
            match node:
                case Addition(_, terms, shapes):
                    for term in (term for term in terms if not term.is_constant):
                        whole = joined and self._truncated(joined[-1], term, shapes)
                        joined = [*joined[:-1], whole] if whole else [*joined, term]
                case Cases():
                    joined.append(node.term)
                case _:
                    joined.append(stan.with_bodies(node, self._joined))
        return tuple(joined)

    def _truncated(self, last: stan.Statement, term: Term, shapes: Shapes) -> Term | None:
        """The last term with a truncation, if this one normalises it for one."""
        if not (isinstance(last, Term) and last.drawn and (law := last.truncated_by(term))):
            return None
        drawn = self.variates.drawn(law, shapes)
        return self._term(last.written, last.control, last.stated + term.stated, drawn)

    def stretched_by(self, term: Term) -> frozenset[str]:
        """The parameters that a Jacobian of its left side would read. None, if it needs none."""
        names: frozenset[str] = frozenset()
        for draw in term.draws:
            if draw.solution.bent or self.flow.parameters_in(draw.solution.scales):
                names |= self.flow.parameters_in(draw.law.variate)
        return names

    def _is_jacobian(self, term: Term) -> bool:
        parameters = term.reads & self.flow.parameters
        is_bare = term.summand is not None and not sums.left_sides(term.stated)
        return is_bare and any(parameters <= self.stretched_by(other) for other in self.terms)

    def is_jacobian_of(self, term: Term, responses: Collection[str]) -> bool:
        """Whether it is the Jacobian of a transform of these responses."""
        stretched = {name for each in self.terms_of(*responses) for name in self.stretched_by(each)}
        return term in self.jacobians and term.reads & self.flow.parameters <= stretched


def _bare(body: stan.Body) -> stan.Body:
    """Its declarations alone, without their values."""
    return tuple(replace(node, value=None) for node in body if isinstance(node, stan.Declaration))


def _rejecting(functions: stan.Body) -> set[str]:
    """The functions that may reject, by themselves or through another."""
    names = {"reject", "fatal_error"}
    callers = [(each.name, stan.called(each)) for each in stan.all_of(stan.Function, functions)]
    while more := {name for name, called in callers if called & names} - names:
        names |= more
    return names


def _by_index(loop: stan.For, shapes: Shapes) -> stan.For:
    whole = loop.over
    if shapes.of(whole) == Shape("matrix"):
        whole = stan.Call("to_vector", (whole,))
    element = shapes.element(whole, stan.Name(loop.variable))
    body = stan.with_parts(loop.body, {stan.Name(loop.variable): element})
    return replace(loop, over=stan.Range(ONE, shapes.size(whole)), body=body)


def _with_constants(statement: stan.Statement) -> Iterator[stan.Statement]:
    """A statement that adds a whole log probability, where it may have left constants out."""
    if isinstance(statement, stan.Distribution):
        limits = statement.truncation
        if not (limits and (limits.last or statement.family not in FAMILIES)):
            mass: stan.Expression = sums.call_of(statement, "lpmf", statement.variate)
            if limits and limits.first:
                mass = stan.Binary(mass, "-", sums.log_share(statement, limits, is_discrete=True))
            statement = sums.added(mass)
    yield statement
