"""Statements that cannot be the draws they look like. Each is most likely a bug."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.derived.code import NoPriorPredictive, NotForward, Underivable, about
from sbcray.backends.stan.derived.families import FAMILIES
from sbcray.backends.stan.derived.inverses import DRAWN
from sbcray.backends.stan.derived.nodes import Term
from sbcray.backends.stan.derived.reading import Reading
from sbcray.backends.stan.derived.shapes import PICKING, Shape
from sbcray.backends.stan.derived.sums import TAILS, left_sides
from sbcray.backends.stan.derived.writing import NO_LIMITS, is_halved
from sbcray.backends.stan.printer import expression_text
from sbcray.backends.stan.program import StanProgram
from sbcray.errors import SBCError, listed, quoted
from sbcray.values import Values

_LINEAR = *PICKING, "sum", "mean", "append_row"


class Flaw(NamedTuple):
    statement: stan.Statement
    reason: str
    advice: str

    def __str__(self) -> str:
        return f"{about(self.statement, self.reason)} {self.advice}"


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
    parameters = reading.flow.parameters
    bare = [term for term in reading.terms if not term.drawn and not left_sides(term.stated)]
    for term in reading.terms:
        stretched, sides = reading.stretched_by(term), left_sides(term.stated)
        if not term.drawn and not all(_is_linear(side, reading) for side in sides):
            stretched = reading.flow.parameters_in(sides)
        if stretched and not any(other.reads & parameters <= stretched for other in bare):
            yield Flaw(
                term.written,
                f"gives a density to a transform of {listed(sorted(stretched))}, with no Jacobian",
                "Add the log of its derivative to target, or make the transform the parameter.",
            )


def _is_linear(side: stan.Expression, reading: Reading) -> bool:
    """In the parameters, as a soft constraint on a sum is."""
    varies = reading.flow.parameters_in
    names = set(stan.values_in(side)) - reading.flow.parameters
    for node in stan.walk((side, *(step.value for step in reading.flow.feeding(names)))):
        match node:
            case stan.Call(function, arguments) if function not in _LINEAR:
                is_weighted_sum = function == "dot_product" and not all(map(varies, arguments))
                if varies(tuple(map(stan.Name, stan.values_in(node)))) and not is_weighted_sum:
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


def _censoring(reading: Reading) -> list[Term]:
    """The terms of censored responses: the chance of passing a limit, or an imputation."""
    imputed = [term for term, *_ in _cut_off(reading) if _is_imputed(term, reading)]
    return imputed + [term for term in reading.factors if _is_tail(term)]


def _is_tail(term: Term) -> bool:
    match term.summand:
        case stan.Call(function) | stan.Binary(_, "*", stan.Call(function)):
            return function.endswith(TAILS)
    return False


def _is_imputed(term: Term, reading: Reading) -> bool:
    """Whether a parameter has the distribution of a response, and nothing else reads it."""

    def law(each: Term) -> tuple[str, frozenset[str]]:
        parameters = each.reads & reading.flow.parameters
        return each.draws[0].law.family.removesuffix("_id_glm"), parameters - each.names

    is_read = any(term.names & each.reads for each in reading.terms if each is not term)
    return not is_read and law(term) in map(law, reading.terms_of(*reading.responses))


def _cut_off(reading: Reading) -> Iterator[tuple[Term, str, stan.Range, frozenset[str]]]:
    """Each such term, its variable, the bounds that cut it, and the parameters it reads."""
    varies = reading.flow.parameters_in
    for term in reading.terms:
        for draw in term.draws[:1]:
            name, law = draw.solution.name, draw.law
            is_plain = draw.variate == "r" and draw.solution.value == DRAWN
            if name not in reading.parameters or not is_plain:
                continue
            cut = reading.cut_of(draw)
            if cut == NO_LIMITS or varies(cut) or (is_halved(law, cut) and not law.truncation):
                continue
            stored = tuple(node.value for node in term.drawn if isinstance(node, stan.Declaration))
            if moving := varies((law.arguments, stored)):
                yield term, name, cut, moving


def simulable(
    program: StanProgram, observed: Collection[str] | None, as_transformed: bool = False
) -> Reading:
    """The reading, unless no simulator can be derived from it whatever its terms are."""
    data = program.declared("data")
    if unknown := [name for name in observed or () if name not in data]:
        raise SBCError(f"observed has {quoted(unknown)}, but the data are {quoted(data)}.")
    if not program.declared("parameters"):
        raise SBCError(f"{program.places[0].file} has no parameters, so there is nothing to check.")
    for statement in program.blocks.get("transformed data", ()):
        if stan.draws(statement):
            reason = "is random, so each fit would have another model"
            raise Underivable(statement, reason, "Pass its value in as data.")
    reading = Reading(program, observed, as_transformed)
    for term in reading.factors:
        if not term.summand and stan.assigned_by(term.stated[0]):
            reason = "computes a value and adds to the density at once"
            raise Underivable(term.written, reason, "Do each in a statement of its own.")
    return reading


def _likelihoods_unread(reading: Reading) -> list[Term]:
    """The factors that are, or may be, a part of the likelihood."""
    if reading.observed is not None:
        return [term for term in reading.factors if term.reads & reading.variates.data]
    sources = reading.flow.read(reading.responses)
    return [term for term in reading.factors if term.reads & sources or _is_of_data(term, reading)]


def _is_of_data(term: Term, reading: Reading) -> bool:
    """Whether it looks like the density of some data."""
    flow, sides = reading.flow, left_sides(term.stated)
    arrays = {name for name in reading.data if Shape.of(reading.declared[name].type).axes}
    if not term.reads & flow.parameters:
        return False
    if not all(map(flow.parameters_in, sides)) or (term.reads & arrays and not reading.responses):
        return True
    return bool(flow.values(sides or (term.stated, term.control)) & arrays)


def refuse_unread(reading: Reading) -> None:
    """Raise for the first part of the likelihood that is no draw."""
    for term in _likelihoods_unread(reading):
        if not _is_tail(term):
            raise Underivable(term.written, *_why_unread(term, reading))


def _why_unread(term: Term, reading: Reading) -> tuple[str, str]:
    family, functions = term.law and term.law.family, reading.variates.functions
    if any(function.endswith(TAILS) for function in stan.called(term.stated)):
        return "has a cdf that normalises no statement before it", "State a truncation with `T[,]`."
    if family and family not in FAMILIES and f"{family}_rng" not in functions:
        if f"{family}_lpdf" in functions or f"{family}_lpmf" in functions:
            return "has no random generator", f"Write `{family}_rng` in the functions block."
        return "is a distribution that sbcray cannot draw from", ""
    if family and any(map(reading.variates.is_constant, left_sides(term.stated))):
        return "gives a density to a constant, where a response is needed", ""
    if family:
        advice = "Put the response alone on the left, as in `y ~ normal(mu, sigma)`."
        return "has a left side that cannot be solved for one response", advice
    return (
        "adds to the likelihood, but is not the density of a response",
        "State it as `y ~ name(...)`, with `name_lpdf` and `name_rng` in the functions block. If "
        "it is a prior, name the responses with `observed`.",
    )


def prior_reading(program: StanProgram, observed: list[str] | None) -> Reading:
    """One whose responses are the program's data, and whose likelihood is all draws."""
    reading = simulable(program, observed)
    for term in _censoring(reading):
        reason = "censors data by a rule that the program does not state"
        raise NoPriorPredictive(term.written, reason)
    for term in _likelihoods_unread(reading):
        refuse_unread(simulable(program, observed, as_transformed=True))
        raise NoPriorPredictive(term.written, "has a left side that cannot be traced to the data")
    return reading


def by_mcmc(obstacle: NotForward, flaws: list[Flaw]) -> str:
    """The remark that says so. A flaw is refused, since the prior alone would agree with itself."""
    for flaw in flaws:
        raise Underivable(*flaw) from None
    return f"The truths come from MCMC on the prior alone. {obstacle}"


def remarks_on(reading: Reading, tally: Values) -> list[str]:
    remarks = []
    if not any(np.any(tally.get(name, 0)) for name in reading.responses):
        remarks.append("No statement draws any of these data, so only the prior is checked.")
    censored = _censoring(reading)
    remarks += [about(term.written, "is censored, and has no replicate") for term in censored]
    sizes = stan.names_in(tuple(variable.type for variable in reading.declared.values()))
    for term in reading.factors:
        if term not in censored and term.reads & {*reading.data} - {*sizes}:
            remarks.append(about(term.written, "was read as a part of the prior"))
    return remarks
