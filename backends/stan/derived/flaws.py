"""Statements that cannot be the draws they look like. Each is most likely a bug."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.derived.code import Underivable, about, values_in
from sbcray.backends.stan.derived.families import FAMILIES
from sbcray.backends.stan.derived.inverses import DRAWN
from sbcray.backends.stan.derived.nodes import Term
from sbcray.backends.stan.derived.reading import Reading
from sbcray.backends.stan.derived.shapes import Shapes
from sbcray.backends.stan.derived.writing import NO_LIMITS, bounds_of, cutting, is_halved
from sbcray.backends.stan.printer import expression_text
from sbcray.backends.stan.terms import left_sides
from sbcray.errors import listed
from sbcray.values import Values

_LINEAR = "sum mean to_vector to_row_vector to_array_1d col row head tail segment append_row"


class Flaw(NamedTuple):
    statement: stan.Statement
    reason: str
    advice: str

    def __str__(self) -> str:
        return f"{about(self.statement, self.reason)} {self.advice}"

    def error(self) -> Underivable:
        return Underivable(*self)


def flaws_of(reading: Reading, tally: Values) -> Iterator[Flaw]:
    """`tally` has how often each element is drawn."""
    for name in reading.parameters:
        if np.max(tally.get(name, 0), initial=0) > 1:
            *earlier, last = reading.terms_of(name)
            lines = listed([str(term.place.line) for term in earlier if term.place])
            other = f"after that of line {lines}" if earlier else "as it is added more than once"
            yield Flaw(last.written, f"gives {name} a second prior, {other}", "Keep one.")
    yield from _without_jacobian(reading)
    yield from unnormalised(reading)


def _without_jacobian(reading: Reading) -> Iterator[Flaw]:
    parameters = reading.variates.parameters
    bare = [term for term in reading.terms if not term.drawn and not _sides(term)]
    for term in reading.terms:
        stretched = reading.stretched_by(term)
        if not term.drawn and not all(_is_linear(side, reading) for side in _sides(term)):
            stretched = reading.variates.parameters_in(tuple(_sides(term)))
        if stretched and not any(other.reads & parameters <= stretched for other in bare):
            yield Flaw(
                term.written,
                f"gives a density to a transform of {listed(sorted(stretched))}, with no Jacobian",
                "Add the log of its derivative to target, or make the transform the parameter.",
            )


def _sides(term: Term) -> list[stan.Expression]:
    return [side for statement in term.stated for side in left_sides(statement)]


def _is_linear(side: stan.Expression, reading: Reading) -> bool:
    """In the parameters, as a soft constraint on a sum is."""
    varies = reading.variates.parameters_in
    names = set(values_in(side)) - reading.variates.parameters
    steps = [step.node for step in reading.variates.terms.feeding(names)]
    for node in stan.walk((side, tuple(getattr(step, "value", None) for step in steps))):
        match node:
            case stan.Call(function, arguments) if function not in _LINEAR.split():
                if varies(tuple(map(stan.Name, values_in(node)))) and not (
                    function == "dot_product" and not all(map(varies, arguments))
                ):
                    return False
            case stan.Binary(left, "*" | ".*", right) if varies(left) and varies(right):
                return False
            case stan.Binary(_, "/" | "./", right) if varies(right):
                return False
            case stan.Binary(_, "^" | ".^", _) if varies(node):
                return False
    return True


def unnormalised(reading: Reading) -> Iterator[Flaw]:
    """Priors that a bound cuts by a share which changes with other parameters."""
    for term, name, cut, moving in _cut_off(reading):
        if not _is_imputed(term, reading):
            ends = [expression_text(end) if end else "" for end in vars(cut).values()]
            yield Flaw(
                term.written,
                f"is cut off by the bounds of {name}, by a share that depends on "
                f"{listed(sorted(moving))} and is left out of the density",
                f"End it with `T[{ends[0]}, {ends[1]}]`.",
            )


def censoring(reading: Reading) -> list[Term]:
    """The terms of censored responses: the chance of passing a limit, or an imputation."""
    imputed = [term for term, *_ in _cut_off(reading) if _is_imputed(term, reading)]
    return imputed + [term for term in reading.factors if _is_tail(term)]


def _is_tail(term: Term) -> bool:
    match getattr(term.stated[0], "value", None):
        case stan.Call(function) | stan.Binary(_, "*", stan.Call(function)):
            return function.endswith(("_lcdf", "_lccdf"))
    return False


def _is_imputed(term: Term, reading: Reading) -> bool:
    """Whether a parameter has the distribution of a response, and nothing else reads it."""

    def law(each: Term) -> tuple[str, frozenset[str]]:
        parameters = each.reads & reading.variates.parameters
        return each.draws[0].law.family.removesuffix("_id_glm"), parameters - each.names

    likelihood = [each for name in reading.responses for each in reading.terms_of(name)]
    is_read = any(term.names & each.reads for each in reading.terms if each is not term)
    return not is_read and law(term) in map(law, likelihood)


def _cut_off(reading: Reading) -> Iterator[tuple[Term, str, stan.Range, frozenset[str]]]:
    """Each such term, its variable, the bounds that cut it, and the parameters it reads."""
    shapes = Shapes({name: variable.type for name, variable in reading.declared.items()})
    varies = reading.variates.parameters_in
    for term in reading.terms:
        for draw in term.draws[:1]:
            name, law = draw.solution.name, draw.law
            is_plain = law.family in FAMILIES and draw.solution.value == DRAWN
            if (
                name not in reading.parameters
                or not is_plain
                or FAMILIES[law.family].variate != "r"
            ):
                continue
            bounds = bounds_of(shapes.types[name], draw.solution.element, shapes)
            cut = cutting(bounds, law)
            if cut == NO_LIMITS or varies(cut) or (is_halved(law, cut) and not law.truncation):
                continue
            stored = tuple(node.value for node in term.drawn if isinstance(node, stan.Declaration))
            if moving := varies((law.arguments, stored)):
                yield term, name, cut, moving


def refuse_unread(reading: Reading) -> None:
    """Raise for the first part of the likelihood that is no draw."""
    for term in reading.likelihoods_unread():
        if not _is_tail(term):
            raise Underivable(term.written, *_why_unread(term, reading))


def _why_unread(term: Term, reading: Reading) -> tuple[str, str]:
    [statement, *_] = term.stated
    value = getattr(statement, "value", None)
    calls = [node.function for node in stan.walk(statement) if isinstance(node, stan.Call)]
    family = getattr(statement, "family", None)
    if isinstance(value, stan.Call) and value.conditional:
        family = value.function.rpartition("_")[0]
    if any(function.endswith(("_lcdf", "_lccdf")) for function in calls):
        return "has a cdf that normalises no statement before it", "State a truncation with `T[,]`."
    if family and family not in FAMILIES and f"{family}_rng" not in reading.variates.functions:
        if (
            f"{family}_lpdf" in reading.variates.functions
            or f"{family}_lpmf" in reading.variates.functions
        ):
            return "has no random generator", f"Write `{family}_rng` in the functions block."
        return "is a distribution that sbcray cannot draw from", ""
    if family and any(map(reading.variates.is_constant, _sides(term))):
        return "gives a density to a constant, where a response is needed", ""
    if family:
        advice = "Put the response alone on the left, as in `y ~ normal(mu, sigma)`."
        return "has a left side that cannot be solved for one response", advice
    return (
        "adds to the likelihood, but is not the density of a response",
        "State it as `y ~ name(...)`, with `name_lpdf` and `name_rng` in the functions block. If "
        "it is a prior, name the responses with `observed`.",
    )
