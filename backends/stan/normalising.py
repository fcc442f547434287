"""A Stan program's density, with its constants and its prior told from its likelihood."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from sbcray.backends.evidence.priors import Prior, Rest, function_of, refusal
from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.constants import with_constants
from sbcray.backends.stan.derived.code import statements
from sbcray.backends.stan.derived.cuts import local
from sbcray.backends.stan.derived.inverses import DRAWN
from sbcray.backends.stan.derived.nodes import Addition, Draw, Term
from sbcray.backends.stan.derived.reading import Reading
from sbcray.backends.stan.derived.shapes import picked_from
from sbcray.backends.stan.derived.sums import distribution_of, laws_in, left_sides
from sbcray.backends.stan.derived.writing import is_halved
from sbcray.backends.stan.known_priors import KnownPriors, copied
from sbcray.backends.stan.program import StanProgram
from sbcray.backends.stan.statements import declarations_of, source_of, statement_of
from sbcray.model import Model, NoDensity, Normalised, Statement
from sbcray.values import Values

_NO_JACOBIAN = (
    "gives a density to a transform of data and parameters, with no Jacobian. Put the response "
    "alone on the left, as in `y ~ normal(mu, sigma)`."
)
_MAY_REJECT = (
    "calls a function that may reject, and so cut off a part of the prior. Make that call among "
    "the transformed parameters, where sbcray can allow for it."
)


class Normaliser:
    """`as_model` makes a model of a program that was derived from the user's."""

    def __init__(self, reading: Reading, as_model: Callable[[StanProgram], Model]) -> None:
        if reading.program.draws_data:
            raise NoDensity("Its transformed data are random, so each seed gives another evidence.")
        self._reading, self._flow, self._as_model = reading, reading.flow, as_model
        self._parts = [(each, part) for each in reading.additions for part in self._apart(each)]
        self._terms = [part.whole for _, part in self._parts]
        self._statements = list(map(self._statement, self._terms))
        attributed = list(map(self._attributed, range(len(self._terms))))
        self._prior = Prior(attributed, self._flow.parameters)
        self._known = KnownPriors(reading, self._terms, self._prior)
        self._declarations = declarations_of(reading)
        self._responses: set[str] = set()
        self._jacobians: dict[int, stan.Body] = {}
        for index in range(len(self._terms)):
            if index not in self._prior.statements:
                self._read_likelihood(index)
        self._made: dict[Rest, tuple[Model, StanProgram]] = {}
        self._refuse_loose_constants()
        self._refuse_hidden_cuts()

    def __call__(self, data: Values) -> Normalised:
        rest = self._prior.rest(self._known.given(data), self._declarations, self._known.cut)
        if rest not in self._made:
            model = self._as_model(self._whole(rest))
            model.prepare()
            self._made[rest] = model, self._of_rest(rest)
        model, program = self._made[rest]
        normalised = Normalised(model.density(data), frozenset(self._responses))
        if not rest.parameters:
            return normalised
        needs = {name: data[name] for name in program.declared("data") if name in data}
        return normalised._replace(rest=program.text, rest_data=needs)

    def _whole(self, rest: Rest) -> StanProgram:
        """The user's own constants for the prior give way to those that are known to be right."""
        summed = self._flow.parameters - rest.parameters
        code = {k: t.stated + self._jacobians.get(k, ()) for k, t in enumerate(self._terms)}
        code |= dict.fromkeys(self._prior.constants, ()) | self._known.normalised(summed)
        computed = self._reading.program.declarations("transformed parameters")
        widths = self._known.widths(summed)
        blocks = self._reading.blocks_with(self._stating(code), computed)
        return StanProgram.of(with_constants(blocks | {"model": blocks["model"] + widths}))

    def _of_rest(self, rest: Rest) -> StanProgram:
        code = self._stating({index: self._terms[index].stated for index in rest.statements})
        blocks = self._reading.blocks_with(code, self._known.cutting, rest.parameters)
        return StanProgram.of(with_constants(blocks))

    def _stating(self, code: Mapping[int, stan.Body]) -> Callable[[Addition], stan.Body]:
        """From the code of each term, that of each of the user's statements."""
        own: dict[int, stan.Body] = {id(addition): () for addition in self._reading.additions}
        for index, (addition, _) in enumerate(self._parts):
            own[id(addition)] += code.get(index, ())
        return lambda addition: own[id(addition)]

    def _apart(self, addition: Addition) -> list[Addition]:
        """With each prior by itself. A statement that has none stays whole, with its constants."""

        def is_prior(term: Term) -> bool:
            variates = self._flow.values(term.law and picked_from(term.law.variate))
            return bool(variates) and variates <= self._flow.parameters

        if not any(map(is_prior, addition.terms)):
            return [addition]
        is_mixed = any(term.law and not is_prior(term) for term in addition.terms)
        kept = [term for term in addition.terms if is_mixed or not term.is_constant]
        return [replace(addition, whole=term, terms=(term,)) for term in kept]

    def _statement(self, term: Term) -> Statement:
        """Its variates leave out the parameters that only fill gaps in data."""
        statement, sides = statement_of(term, self._flow), left_sides(term.stated)
        gaps = {name for side in sides for name in copied(side, self._flow) or ()}
        variates = statement.variates - (gaps & self._flow.parameters)
        return replace(statement, variates=variates or statement.variates)

    def _attributed(self, index: int) -> Statement:
        """A term that normalises a truncation belongs with the statement that it does that for."""
        term, statement = self._terms[index], self._statements[index]
        constant = Statement(statement.source, frozenset(), frozenset())
        if term.is_constant and not term.summand:  # a check of the data
            return constant
        for place in [*reversed(range(index)), *range(index, len(self._terms))]:
            law, variates = self._terms[place].truncated_by(term), self._statements[place].variates
            if law and law.truncation:
                is_constant = term.is_constant or is_halved(law, law.truncation)
                if is_constant and variates <= self._flow.parameters:
                    return constant
                return replace(statement, variates=variates, reads=statement.reads | variates)
        return statement

    def _read_likelihood(self, index: int) -> None:
        """Note what a term gives a density to, and any Jacobian that it lacks."""
        flow, term, responses = self._flow, self._terms[index], self._prior.responses
        for law in laws_in((term.stated, flow.formulas(term.stated))):
            values = flow.values(picked_from(law.variate))
            data, plain = values & responses, copied(law.variate, flow)
            if plain is not None or not data:
                self._responses |= data & (plain or set())
            elif self._has_jacobian(values):
                self._responses |= term.names & data or data
            elif not values & flow.parameters:
                self._responses |= set(map(function_of, data))
            elif term.law and term.draws and all(map(self._is_scaled, term.draws)):
                self._responses |= term.names
                self._jacobians[index] = local(term.drawing(term.names, _jacobian))
            else:
                raise refusal(self._statements[index], _NO_JACOBIAN)
        self._responses -= set(map(function_of, self._responses))

    def _has_jacobian(self, values: frozenset[str]) -> bool:
        """Whether the likelihood has a term that may be that of a left side with these values."""
        parts = [p for k, (_, p) in enumerate(self._parts) if k not in self._prior.statements]
        bare = [t.reads for part in parts for t in part.terms if not laws_in(t.stated)]
        return any(read & values and read & self._flow.parameters <= values for read in bare)

    def _is_scaled(self, draw: Draw) -> bool:
        """Whether its left side only shifts a response, and scales it by other data."""
        name, scales = draw.solution.name, self._flow.read(stan.names_in(draw.solution.scales))
        is_linear = not (draw.solution.bent or scales & {name, *self._flow.parameters})
        return is_linear and name in self._prior.responses

    def _refuse_hidden_cuts(self) -> None:
        """A function that rejects while it computes a value cuts the prior, yet is no term."""
        for node in stan.walk(self._reading.program.blocks.get("model")):
            if not isinstance(node, stan.Declaration | stan.Assignment | stan.Distribution):
                continue
            for call in self._reading.rejects(node):
                if not (distribution_of(call) or self._flow.values(call) & self._prior.responses):
                    raise refusal(Statement(source_of(node), frozenset(), frozenset()), _MAY_REJECT)

    def _refuse_loose_constants(self) -> None:
        """A bare number is taken for a prior's constant, unless the likelihood may need one."""
        kinds = {name: self._reading.declared[name].type for name in self._flow.roots}
        limited = {k for k, kind in kinds.items() if kind.bounds or kind.name.endswith("ordered")}
        has_cut_data = any(kinds[name].name != "int" for name in limited & self._prior.responses)
        may_be_priors = limited & self._flow.parameters and self._prior.responses
        for index in self._prior.constants:
            is_bare = self._terms[index].summand and not left_sides(self._terms[index].stated)
            follows_prior = index - 1 in self._prior.statements
            if is_bare and (not may_be_priors or (has_cut_data and not follows_prior)):
                raise refusal(self._statements[index])


def _jacobian(draw: Draw) -> stan.Body:
    """That of a left side which is linear in the response: minus the log of its inverse's slope."""
    one, zero = (
        stan.with_parts(draw.solution.value, {DRAWN: stan.Literal(x)}) for x in ("1.0", "0.0")
    )
    return statements("target += -log(abs(one - zero));", one=one, zero=zero)
