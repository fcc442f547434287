"""The parameters of a Stan program whose prior has a mass in closed form."""

from collections.abc import Collection
from functools import cached_property

import numpy as np

from sbcray.backends.evidence.priors import Prior, improper, refusal
from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.derived.code import ONE, ZERO, expression, number, statements
from sbcray.backends.stan.derived.cuts import local
from sbcray.backends.stan.derived.families import FAMILIES, keeps_type
from sbcray.backends.stan.derived.inverses import DRAWN
from sbcray.backends.stan.derived.nodes import Term
from sbcray.backends.stan.derived.reading import Reading
from sbcray.backends.stan.derived.replicate import TALLY, tallying
from sbcray.backends.stan.derived.shapes import picked_from
from sbcray.backends.stan.derived.sums import added, left_sides, log_share
from sbcray.backends.stan.derived.writing import NO_LIMITS, bounds_of, is_halved
from sbcray.backends.stan.engine import Engine
from sbcray.backends.stan.flow import Flow
from sbcray.backends.stan.statements import declarations_of, statement_of
from sbcray.usercode.fingerprint import fingerprint
from sbcray.values import Values

_RANGES = {"exp": (0, np.inf), "square": (0, np.inf), "inv_logit": (0, 1), "Phi": (0, 1)}


def copied(value: stan.Expression, flow: Flow, seen: Collection[str] = ()) -> set[str] | None:
    """The data and parameters that it picks, joins and shifts. None if it needs a Jacobian."""
    parts: list[stan.Expression]
    match picked_from(value):
        case stan.Name(name) if name in flow.roots:
            return {name}
        case stan.Name(name):
            parts = [] if name in seen else [s.result for s in flow.steps[name] if s.result]
            seen = {*seen, name}
        case stan.Call("append_row" | "append_array", joined):
            parts = list(joined)
        case stan.Binary(left, "+" | "-", right):
            for side, shift in ((left, right), (right, left)):
                if number(shift) is not None:
                    return copied(side, flow, seen)
                names = copied(side, flow, seen) if flow.values(shift) & flow.parameters else None
                if names and not names <= flow.parameters:  # a residual
                    return names
            return None
        case _:
            return None if flow.values(value) else set()
    copies = [copied(part, flow, seen) for part in parts]
    return None if None in copies else {name for each in copies for name in each or ()}


class KnownPriors:
    """Raises for a prior that cannot be normalised at all.

    Attributes:
        cutting: The transformed parameters whose checks may cut off a part of the prior.
        cut: The parameters that they read.
    """

    def __init__(self, reading: Reading, terms: list[Term], prior: Prior) -> None:
        self._reading, self._flow, self._terms, self._prior = reading, reading.flow, terms, prior
        self._kinds = {name: reading.declared[name].type for name in reading.parameters}
        self._variates = [statement_of(term, self._flow).variates for term in terms]
        self.cutting = list(filter(self._may_cut, reading.constraints))
        self.cut = self._flow.read(v.name for v in self.cutting) & self._flow.parameters
        self._imputed = set(filter(self._is_imputed, self._kinds))
        for name in self._kinds:
            self._refuse_unsound(name)
        self._flat = {name: body for name in self._kinds if (body := self._as_uniform(name))}
        self._last: dict[str, Values] = {}
        self._stated: dict[str, dict[int, stan.Body]] = {}
        for name in self._kinds:
            laws = {index: self._normalised(name, index) for index in prior.of(name)}
            if all(laws.values()) and name not in {*self._flat, *self._imputed, *prior.hidden}:
                self._stated[name] = laws

    def given(self, data: Values) -> set[str]:
        """Those that these data give one density in each element."""
        tally = self._tally(data) if self._stated else {}
        known = {*self._flat, *self._imputed}
        for name in self._stated:
            counts = np.asarray(tally.get(name + TALLY, 1))  # there is none if it has no elements
            if (counts == 1).all():
                known.add(name)
            elif not (counts.all() or self._kinds[name].is_bounded() or name in self.cut):
                where = " in some elements" if counts.any() else ""
                raise improper([name], f"is flat{where} and has no bounds")
        return known

    def _tally(self, data: Values) -> Values:
        """It seldom reads more than sizes, so the last one serves for most data."""
        key = fingerprint([data.get(name) for name in self._tallying.program.declared("data")])
        if key not in self._last:
            self._last = {key: self._tallying.bound(data, 1).outputs(1)}
        return self._last[key]

    @cached_property
    def _tallying(self) -> Engine:
        return Engine(tallying(self._reading, list(self._stated)))

    def normalised(self, names: Collection[str]) -> dict[int, stan.Body]:
        """The terms of these parameters' priors, with mass 1."""
        return {k: body for name in names for k, body in self._stated.get(name, {}).items()}

    def widths(self, names: Collection[str]) -> stan.Body:
        """The constants of those among them that have only their bounds."""
        return tuple(node for name, body in self._flat.items() if name in names for node in body)

    def _bounds(self, name: str) -> stan.Range:
        return bounds_of(self._reading.declared[name].type, stan.Name(name), self._reading.shapes)

    def _may_cut(self, variable: stan.Declaration) -> bool:
        """One that reads a response is of the likelihood, and many keep their bounds anyway."""
        if self._flow.read([variable.name]) & self._prior.responses:
            return False
        name = stan.Name(variable.name)
        if not variable.type.is_plain() or self._reading.rejects(self._flow.formulas(name)):
            return True
        low, high = self._ends(name)
        ends = [self._ends(step.result) for step in self._flow.steps[variable.name] if step.result]
        return not all(low <= first and last <= high for first, last in ends)

    def _ends(self, value: stan.Expression) -> tuple[float, float]:
        """The least and most that a value may be. NaN where the text does not show that."""
        match picked_from(value):
            case stan.Call(function) if function in _RANGES:
                return _RANGES[function]
            case stan.Name(name) if name in self._reading.declared:
                bounds = self._bounds(name)
                return _end(bounds.first, -np.inf), _end(bounds.last, np.inf)
        return _end(value, np.nan), _end(value, np.nan)

    def _is_imputed(self, name: str) -> bool:
        """Whether it fills gaps in data, whose one statement then gives it its density too."""
        own = [t for t, names in zip(self._terms, self._variates, strict=True) if name in names]
        is_free = self._kinds[name].is_plain() and self._bounds(name) == NO_LIMITS
        if not is_free or self._prior.of(name) or len(own) != 1:
            return False
        return all(name in (copied(side, self._flow) or ()) for side in left_sides(own[0].stated))

    def _refuse_unsound(self, name: str) -> None:
        prior = self._prior
        if self._flow.read(stan.names_in(self._bounds(name))) & prior.responses:
            reason = "has a bound that reads the response, so no prior fits it."
            raise refusal(declarations_of(self._reading)[name], reason)
        if prior.of(name) or name in prior.hidden or name in self._imputed:
            return
        for term, variates in zip(self._terms, self._variates, strict=True):
            may_hide = any(function.endswith("_lp") for function in stan.called(term.stated))
            if name in variates or (may_hide and name in term.reads):
                reason = f"may hold the prior of {name} as well. Give that a statement of its own."
                raise refusal(statement_of(term, self._flow), reason)

    def _as_uniform(self, name: str) -> stan.Body:
        """The constant of a parameter that has only its bounds."""
        shapes, bounds = self._reading.shapes, self._bounds(name)
        low, high = bounds.first, bounds.last
        if self._prior.of(name) or not (low and high) or self._flow.parameters_in(bounds):
            return ()
        if shapes.of(low).axes or shapes.of(high).axes:
            return ()
        count = expression("num_elements(x)" if shapes.of(stan.Name(name)).axes else "1", x=name)
        return statements("target += -count * log(high - low);", count=count, high=high, low=low)

    def _normalised(self, name: str, index: int) -> stan.Body:
        """Statements that give its variate mass 1, whatever else is given. Empty if none do."""
        term, varies = self._terms[index], self._flow.parameters_in
        if not (term.law and self._is_draw(name, term.law, term)):
            return ()
        [draw] = term.draws
        law, family, cut = draw.law, FAMILIES[draw.law.family], self._reading.cut_of(draw)
        if cut == NO_LIMITS:
            return term.stated
        if is_halved(law, cut) and not law.truncation:
            return term.stated + statements("target += size(x) * log(2);", x=term.law.variate)
        if varies(term.law.arguments) - {name} and len(self._prior.of(name)) == 1:
            raise refusal(
                self._prior.statements[index],
                f"is cut off by the bounds of {name}, by a share that depends on other parameters. "
                "If it is a prior, end it with T[lower, upper]. If it imputes censored data, add "
                "their lcdf or lccdf to target instead.",
            )
        # Stan's cdf of the uniform is wrong beyond its ends.
        has_cdf = draw.variate == "r" and family.has_cdf and law.family != "uniform"
        if law.truncation or not has_cdf or varies((cut, term.law.arguments)):
            return ()
        normaliser = added(stan.Unary("-", log_share(law, cut)))
        return term.stated + local(term.drawing([name], lambda _: (normaliser,)))

    def _is_draw(self, name: str, law: stan.Distribution, term: Term) -> bool:
        """Whether it gives a whole density to elements, given other parameters or earlier ones."""
        is_usual = law.family in FAMILIES and law.family != "von_mises"  # which is circular
        if not (is_usual and keeps_type(law.family, self._kinds[name])):
            return False
        is_direct = [(d.solution.name, d.solution.value) for d in term.draws] == [(name, DRAWN)]

        def without_earlier(node: stan.Node) -> stan.Node | None:
            return ZERO if _precedes(node, law.variate) else None

        given = stan.substituted((law.arguments, law.truncation), without_earlier)
        varies = self._flow.parameters_in
        return is_direct and name not in varies(given) and not varies(term.control)


def _end(bound: stan.Expression | None, missing: float) -> float:
    value = number(bound) if bound else missing
    return np.nan if value is None else value


def _precedes(value: stan.Node, variate: stan.Expression) -> bool:
    """As ``x[t - 1]`` does ``x[t]``, and ``x[1:(T - 1)]`` does ``x[2:T]``."""
    if not (isinstance(value, stan.Indexed) and isinstance(variate, stan.Indexed)):
        return False
    if value.base != variate.base or not isinstance(value.base, stan.Name):
        return False
    match value.indices[0], variate.indices[0]:
        case stan.Binary(counter, "-", lag), own if counter == own:
            return (number(lag) or 0) > 0
        case stan.Range(first), stan.Range(own):
            start = number(first or ONE)
            return start is not None and 0 < start < (number(own) or 0)
    return False
