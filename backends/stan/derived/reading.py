"""Reading each part of a program's density as the draw that it stands for."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.derived.code import ONE, Names, Underivable, values_in, with_parts
from sbcray.backends.stan.derived.families import FAMILIES
from sbcray.backends.stan.derived.inverses import root_of
from sbcray.backends.stan.derived.mixtures import mixture_of
from sbcray.backends.stan.derived.nodes import Term, terms_in
from sbcray.backends.stan.derived.shapes import Shape, Shapes
from sbcray.backends.stan.derived.sums import (
    added,
    distribution_of,
    summands,
    truncated_by,
    without_running_sums,
)
from sbcray.backends.stan.derived.variates import Variates
from sbcray.backends.stan.program import StanProgram
from sbcray.backends.stan.slicing import names_in
from sbcray.backends.stan.terms import left_sides
from sbcray.errors import SBCError, quoted

_OUTER = "data", "transformed data", "parameters", "transformed parameters"


class Reading:
    """A program whose terms are told apart.

    Args:
        observed: The responses. By default, all the data that a statement gives a density to.
        as_transformed: A response may be a transformed data item, as it stands.

    Attributes:
        body: The transformed parameters and the model, with a `Term` for each part of the density.
        declared: The variables of the blocks before the model.
        sizes: The names that their sizes and bounds read.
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
        self.program, self.names = program, Names(program.blocks)
        self.declared = {v.name: v for block in _OUTER for v in program.declarations(block)}
        self.parameters, self.data = program.declared("parameters"), program.declared("data")
        if unknown := [name for name in observed or () if name not in self.data]:
            raise SBCError(f"observed has {quoted(unknown)}, but the data are {quoted(self.data)}.")
        if not self.parameters:
            raise SBCError(
                f"{program.places[0].file} has no parameters, so there is nothing to check."
            )
        self.sizes = set(names_in(tuple(v.type for v in self.declared.values())))
        self._is_told = observed is not None
        self.variates = Variates(program, self.data if observed is None else observed, self.names)
        if as_transformed:
            self.variates.data |= {
                name
                for name in program.declared("transformed data")
                if observed is None or self.variates.terms.read([name]) & set(observed)
            }
        self._refuse_random_data()

        blocks = program.blocks
        body = blocks.get("transformed parameters", ()) + blocks.get("model", ())
        types = {name: function.returns for name, function in self.variates.functions.items()}
        types |= {name: variable.type for name, variable in self.declared.items()}
        self.body = self._read(without_running_sums(body), types, ())
        self.terms = list(terms_in(self.body))
        drawn = {name for term in self.terms for name in term.names}
        self.responses = [name for name in self.declared if name in drawn & self.variates.data]
        others = [term for term in self.terms if not term.drawn]
        self.jacobians = [term for term in others if self._is_jacobian(term)]
        self.factors = [term for term in others if not self._is_jacobian(term)]

    def terms_of(self, name: str) -> list[Term]:
        return [term for term in self.terms if name in term.names]

    def _refuse_random_data(self) -> None:
        for statement in self.program.blocks.get("transformed data", ()):
            calls = [node for node in stan.walk(statement) if isinstance(node, stan.Call)]
            if any(call.function.endswith("_rng") for call in calls):
                reason = "is random, so each fit would have another model"
                raise Underivable(statement, reason, "Pass its value in as data.")

    def _read(
        self, body: stan.Body, types: dict[str, stan.Type], control: tuple[stan.Expression, ...]
    ) -> stan.Body:
        """`control` decides whether and how often the body runs."""
        own = {node.name: node.type for node in body if isinstance(node, stan.Declaration)}
        shapes = Shapes(types | own)
        read: list[stan.Statement] = []
        for index, statement in enumerate(body):
            inner = partial(self._read, types=shapes.types)
            term = partial(self._term, statement, control)
            match statement:
                case stan.Distribution():
                    read.append(term((statement,), self.variates.drawn(statement, shapes)))
                case stan.Assignment(stan.Name("target"), "+=", value):
                    for summand in summands(self.variates.with_densities(value)):
                        self._add(summand, term, control, body[:index], shapes, read)
                case stan.If() if drawn := self._enumerated(statement, shapes):
                    read.append(term((statement,), drawn))
                case stan.If(condition, then, otherwise):
                    within = partial(inner, control=(*control, condition))
                    read.append(replace(statement, body=within(then), otherwise=within(otherwise)))
                case stan.For(over=over) if not isinstance(over, stan.Range):
                    read += inner((self._by_index(statement, shapes),), control=control)
                case stan.For(over=header) | stan.While(header):
                    turn = inner(statement.body, control=(*control, header))
                    read.append(replace(statement, body=turn))
                case stan.Scope():
                    read.append(stan.Scope(inner(statement.body, control=control)))
                case stan.CallStatement(stan.Call("reject" | "fatal_error")):
                    read += [term((statement,))] if self.variates.parameters_in(control) else []
                case _ if any(map(stan.adds_density, stan.walk(statement))):
                    if not isinstance(statement, stan.CallStatement):
                        reason = "computes a value and adds to the density at once"
                        raise Underivable(statement, reason, "Do each in a statement of its own.")
                    read.append(term((statement,)))
                case _:
                    read.append(statement)
        return tuple(read)

    def _term(
        self,
        written: stan.Statement,
        control: tuple[stan.Expression, ...],
        stated: stan.Body,
        drawn: stan.Body = (),
    ) -> Term:
        stated = stan.rewritten(stated, lambda node: [replace(node, place=written.place)])
        reads = self.variates.terms.read(names_in((stated, control)))
        return Term(written, stated, reads, drawn, control, place=written.place)

    def _add(
        self,
        summand: stan.Expression,
        term: "partial[Term]",
        control: tuple[stan.Expression, ...],
        before: stan.Body,
        shapes: Shapes,
        read: list[stan.Statement],
    ) -> None:
        """Put what a summand of ``target`` stands for at the end of `read`."""
        law, stated = distribution_of(summand), (added(summand),)
        if law and (drawn := self.variates.drawn(law, shapes)):
            read.append(term(stated, drawn))
        elif not self.variates.parameters_in((summand, control)):
            return  # a constant
        elif mixture := mixture_of(summand, before, self.variates, shapes):
            read.append(term(*mixture))
        elif read and (whole := self._normalised(read[-1], summand, shapes)):
            read[-1] = whole
        else:
            read.append(term(stated))

    def _normalised(
        self, last: stan.Statement, summand: stan.Expression, shapes: Shapes
    ) -> Term | None:
        """The last term with a truncation, if the summand normalises it for one."""
        if not (isinstance(last, Term) and last.drawn and len(last.stated) == 1):
            return None
        law = distribution_of(getattr(last.stated[0], "value", last.stated[0]))
        truncated = law and truncated_by(law, summand)
        if not truncated:
            return None
        stated = *last.stated, added(summand)
        drawn = self.variates.drawn(truncated, shapes)
        return self._term(last.written, last.control, stated, drawn)

    def _by_index(self, loop: stan.For, shapes: Shapes) -> stan.For:
        whole = loop.over
        if shapes.of(whole) == Shape("matrix"):
            whole = stan.Call("to_vector", (whole,))
        element = shapes.element(whole, stan.Name(loop.variable))
        body = with_parts(loop.body, {stan.Name(loop.variable): element})
        return replace(loop, over=stan.Range(ONE, shapes.size(whole)), body=body)

    def _enumerated(self, branch: stan.If, shapes: Shapes) -> stan.Body:
        """For branches on a count that together give its probability, as in zero inflation."""
        laws = list(filter(None, map(distribution_of, stan.walk(branch))))
        variates = {law.variate for law in laws if not self.variates.is_constant(law.variate)}
        sides = branch.body, branch.otherwise
        both_add = all(any(map(stan.adds_density, stan.walk(side))) for side in sides)
        if len(variates) != 1 or not both_add or not variates & set(stan.walk(branch.condition)):
            return ()
        mass = stan.rewritten((branch,), _with_constants)
        inner = [node for node in stan.walk(mass) if isinstance(node, stan.Statement)]
        local = {node.name for node in inner if isinstance(node, stan.Declaration)} | {"target"}
        for node in inner:
            changes_other = isinstance(node, stan.Assignment) and root_of(node.left) not in local
            if changes_other or isinstance(node, stan.Distribution | stan.CallStatement):
                return ()
        return self.variates.enumerated(variates.pop(), mass, shapes)

    def stretched_by(self, term: Term) -> frozenset[str]:
        """The parameters that a Jacobian of its left side would read. None, if it needs none."""
        names: frozenset[str] = frozenset()
        for draw in term.draws:
            solution = draw.solution
            if solution.bent or self.variates.parameters_in(solution.scales):
                names |= self.variates.parameters_in(draw.law.variate)
        return names

    def _is_jacobian(self, term: Term) -> bool:
        parameters = term.reads & self.variates.parameters
        is_bare = isinstance(term.stated[0], stan.Assignment) and not any(
            left_sides(term.stated[0])
        )
        return is_bare and any(parameters <= self.stretched_by(other) for other in self.terms)

    def likelihoods_unread(self) -> list[Term]:
        """The factors that are, or may be, a part of the likelihood."""
        sources = {root for name in self.responses for root in self.variates.terms.read([name])}
        responses = sources if not self._is_told else self.variates.data
        return [term for term in self.factors if term.reads & responses or self._is_of_data(term)]

    def _is_of_data(self, term: Term) -> bool:
        """Where no response is named, whether it looks like the density of some data."""
        if self._is_told or not term.reads & self.variates.parameters:
            return False
        sides = tuple(side for node in term.stated for side in left_sides(node))
        if not all(map(self.variates.parameters_in, sides)):
            return True
        if not self.responses and any(map(self._is_array, term.reads)):
            return True
        names = values_in(sides or (term.stated, term.control), indices=False)
        values = self.variates.terms.values(tuple(map(stan.Name, {*names} - {"target"})), set())
        return any(map(self._is_array, values))

    def _is_array(self, name: str) -> bool:
        return name in self.data and Shape.of(self.declared[name].type).axes > 0


def _with_constants(statement: stan.Statement) -> stan.Body:
    """A statement that adds a whole log probability, where it may have left constants out."""
    if isinstance(statement, stan.Distribution):
        family, limits = statement.family, statement.truncation
        if limits and (limits.last or family not in FAMILIES):
            return (statement,)
        call = stan.Call(f"{family}_lpmf", (statement.variate, *statement.arguments), True)
        if not (limits and limits.first):
            return (added(call),)
        below = stan.Binary(limits.first, "-", ONE)
        tail = stan.Call(f"{family}_lccdf", (below, *statement.arguments), True)
        return (added(stan.Binary(call, "-", tail)),)
    return (statement,)
