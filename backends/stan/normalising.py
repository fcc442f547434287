"""A Stan program's density, with its constants and its prior told from its likelihood."""

from collections.abc import Callable
from dataclasses import replace

from sbcray.backends.evidence.priors import Prior, Rest, function_of, refusal
from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.constants import with_constants
from sbcray.backends.stan.derived.sums import (
    TARGET,
    added,
    distribution_of,
    has_density,
    summands,
    truncated_by,
    without_running_sums,
)
from sbcray.backends.stan.derived.writing import is_halved
from sbcray.backends.stan.known_priors import KnownPriors, is_copy, unwrapped
from sbcray.backends.stan.program import StanProgram
from sbcray.backends.stan.slicing import assigned_by, names_in, needed
from sbcray.backends.stan.terms import Terms, left_sides
from sbcray.model import Model, NoDensity, Normalised, Statement
from sbcray.values import Values

_UNUSED = "generated quantities"
_DECLARING = "data", "parameters"


class Normaliser:
    """`as_model` makes a model of a program that was derived from the user's."""

    def __init__(self, program: StanProgram, as_model: Callable[[StanProgram], Model]) -> None:
        if program.draws_data:
            raise NoDensity("Its transformed data are random, so each seed gives another evidence.")
        self._as_model, self._parameters = as_model, set(program.declared("parameters"))
        self._program = _term_by_term(program)
        self._terms = Terms(self._program)
        self._nodes = [each.node for each in self._terms.located]
        self._statements = list(map(self._with_true_variates, self._nodes, self._terms.statements))
        statements = list(map(self._attributed, range(len(self._nodes))))
        self._prior = Prior(statements, self._parameters)
        self._known = KnownPriors(self._program, self._terms, self._prior)
        self._responses = self._named_responses()
        self._made: dict[Rest, tuple[Model, StanProgram]] = {}
        self._refuse_loose_constants()

    def __call__(self, data: Values) -> Normalised:
        rest = self._prior.rest(self._known.given(data), self._terms.declarations, self._known.cut)
        if rest not in self._made:
            model = self._as_model(self._whole(rest))
            model.prepare()
            self._made[rest] = model, self._of_rest(rest)
        model, program = self._made[rest]
        normalised = Normalised(model.density(data), self._responses)
        if not rest.parameters:
            return normalised
        needs = {name: data[name] for name in program.declared("data") if name in data}
        return normalised._replace(rest=program.text, rest_data=needs)

    def _whole(self, rest: Rest) -> StanProgram:
        """The user's own constants for the prior give way to those that are known to be right."""
        summed = self._parameters - rest.parameters
        changes = {id(self._nodes[index]): () for index in self._prior.constants}
        blocks = self._known.normalised(summed, changes)
        return StanProgram.of(with_constants(blocks))

    def _of_rest(self, rest: Rest) -> StanProgram:
        blocks = self._terms.program_with(rest.statements).blocks
        kept = tuple(v for v in blocks.get("parameters", ()) if assigned_by(v) in rest.parameters)
        cut = {k: body for k, body in blocks.items() if k not in ("functions", "parameters")}
        wanted = [*names_in(kept), *self._known.cutting]
        return StanProgram.of(with_constants(blocks | needed(cut, wanted) | {"parameters": kept}))

    def _with_true_variates(self, node: stan.Statement, statement: Statement) -> Statement:
        """Without the data that only pick elements, or the parameters that only fill gaps."""
        terms, sides = self._terms, tuple(left_sides(node))
        wholes = tuple(map(unwrapped, sides))
        picking = set(terms.values(sides, set())) - set(terms.values(wholes, set()))
        variates = statement.variates - picking
        if sides and all(is_copy(side, terms) for side in sides):
            variates = variates - self._parameters or variates
        return replace(statement, variates=variates)

    def _attributed(self, index: int) -> Statement:
        """A term that normalises a truncation belongs with the statement that it does that for."""
        node, statement = self._nodes[index], self._statements[index]
        is_check = isinstance(node, stan.CallStatement) and not stan.adds_density(node.call)
        if is_check and not statement.reads & self._parameters:
            return Statement(statement.source, frozenset(), frozenset())
        if not isinstance(node, stan.Assignment):
            return statement
        [summand, *more] = summands(node.value)
        for place in [*reversed(range(index)), *range(index, len(self._nodes))]:
            other, stated = self._nodes[place], self._statements[place]
            law = distribution_of(getattr(other, "value", other))
            truncated = truncated_by(law, summand) if law and not more else None
            if truncated and truncated.truncation:
                is_prior = stated.variates <= self._parameters
                is_constant = is_halved(truncated, truncated.truncation)
                is_constant |= not statement.reads & self._parameters
                if is_prior and is_constant:
                    return Statement(statement.source, frozenset(), frozenset())
                reads = statement.reads | stated.variates
                return replace(statement, variates=stated.variates, reads=reads)
        return statement

    def _refuse_loose_constants(self) -> None:
        """A bare number is taken for a prior's constant, unless the likelihood may need one."""
        kinds = {v.name: v.type for block in _DECLARING for v in self._program.declarations(block)}
        limited = {k for k, kind in kinds.items() if kind.bounds or kind.name.endswith("ordered")}
        has_cut_data = any(kinds[name].name != "int" for name in limited & self._prior.responses)
        for index in self._prior.constants:
            node = self._nodes[index]
            if not isinstance(node, stan.Assignment) or any(left_sides(node)):
                continue
            may_be_priors = limited & self._parameters and self._prior.responses
            follows_prior = index - 1 in self._prior.statements
            if not may_be_priors or (has_cut_data and not follows_prior):
                raise refusal(self._terms.statements[index])

    def _named_responses(self) -> frozenset[str]:
        terms, responses = self._terms, self._prior.responses
        if any(s.variates & responses and s.variates & self._parameters for s in self._statements):
            return frozenset()  # a side such as `y - x * beta` does not say which is the response
        steps = [step.node for step in terms.feeding(names_in(tuple(self._nodes)))]
        laws = filter(None, map(distribution_of, stan.walk((*self._nodes, *steps))))
        is_plain: dict[str, bool] = {}
        for law in laws:
            for name in responses.intersection(terms.values(unwrapped(law.variate), set())):
                is_plain[name] = is_plain.get(name, False) or is_copy(law.variate, terms)
        values = [node.value for node in self._nodes if isinstance(node, stan.Assignment)]
        reads = [terms.read(names_in(p)) for v in values for p in summands(v) if not has_density(p)]
        has_jacobian = any(read & responses and not read & self._parameters for read in reads)
        return frozenset(k if is_plain[k] or has_jacobian else function_of(k) for k in is_plain)


def _term_by_term(program: StanProgram) -> StanProgram:
    """With each prior in a distribution statement of its own, in the model block."""
    blocks = {name: body for name, body in program.blocks.items() if name != _UNUSED}
    terms, parameters = Terms(program), set(program.declared("parameters"))
    outer = set(program.declared("transformed parameters"))

    def is_prior(summand: stan.Expression) -> bool:
        law = distribution_of(summand)
        variates = set(terms.values(unwrapped(law.variate), set())) if law else set()
        return bool(variates) and variates <= parameters

    def split(node: stan.Statement) -> stan.Body:
        if not (isinstance(node, stan.Assignment) and node.left == TARGET):
            return (node,)
        parts = list(summands(node.value))
        if not any(map(is_prior, parts)):
            return (node,)
        is_mixed = any(distribution_of(part) and not is_prior(part) for part in parts)
        kept = [part for part in parts if is_mixed or terms.read(names_in(part)) & parameters]
        return tuple(replace(distribution_of(p) or added(p), place=node.place) for p in kept)

    def only_sums(node: stan.Statement) -> stan.Body:
        is_done = isinstance(node, stan.CallStatement) or assigned_by(node) in outer
        return () if is_done else (node,)

    # A running sum such as brms's `lprior` starts among the transformed parameters.
    border = stan.Scope((), profile="model")
    earlier, model = blocks.get("transformed parameters", ()), blocks.get("model", ())
    body = without_running_sums((*earlier, border, *model))
    start = body.index(border)
    [moved] = needed({"": stan.rewritten(body[:start], only_sums)}).values()
    model = (stan.Scope(moved), *body[start + 1 :])
    return StanProgram.of(blocks | {"model": stan.rewritten(model, split)})
