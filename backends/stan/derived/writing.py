"""The Stan code for one draw."""

from collections.abc import Sequence
from dataclasses import replace

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.constants import with_whole_densities
from sbcray.backends.stan.derived.code import ZERO, Names, expression, number, statements
from sbcray.backends.stan.derived.families import FAMILIES, LETTERS, Family, draw_of
from sbcray.backends.stan.derived.inverses import DRAWN
from sbcray.backends.stan.derived.nodes import Draw
from sbcray.backends.stan.derived.shapes import Shape, Shapes

NO_LIMITS = stan.Range(None, None)
_USERS = Family("r", "")
_INFINITIES = stan.Call("negative_infinity", ()), stan.Call("positive_infinity", ())

_BY_INVERSION = """{
  real left = uniform_rng(0, 1);
  int value = start;
  while (left > 0) {
    real log_mass = 0;
    value += 1;
    if (value > 100000) reject("The probabilities do not sum to 1.");
    mass();
    left -= exp(log_mass);
  }
  element = value;
}"""

_UNTIL_KEPT = """{
  int tries = 0;
  while (tries == 0 || !kept) {
    tries += 1;
    if (tries > 100000) reject("Almost no draw keeps the constraint.");
    body();
  }
}"""


def moved(element: stan.Expression, name: str) -> stan.Expression:
    """The same element of another variable."""
    if isinstance(element, stan.Indexed):
        return replace(element, base=moved(element.base, name))
    return stan.Name(name)


def until(kept: stan.Expression, body: stan.Body, names: Names) -> stan.Body:
    return statements(_UNTIL_KEPT, kept=kept, body=body, tries=names.new("tries"))


def bounds_of(kind: stan.Type, element: stan.Expression, shapes: Shapes) -> stan.Range:
    """Those of one element of a variable."""
    bounds = dict(kind.bounds) | ({"lower": ZERO} if kind.name == "positive_ordered" else {})

    def at(bound: stan.Expression, part: stan.Expression) -> stan.Expression:
        if not isinstance(part, stan.Indexed):
            return bound
        return stan.Indexed(at(bound, part.base), part.indices)

    ends = bounds.get("lower"), bounds.get("upper")
    return stan.Range(*(at(end, element) if end and shapes.of(end).axes else end for end in ends))


def cutting(bounds: stan.Range, law: stan.Distribution) -> stan.Range:
    """Those of the bounds that may leave out a part of the distribution."""
    family, limits = FAMILIES.get(law.family, _USERS), law.truncation or NO_LIMITS

    def cuts(bound: stan.Expression | None, ends: Sequence[object], sign: int) -> bool:
        for end in ends:
            end = law.arguments[LETTERS.index(end)] if isinstance(end, str) else end
            value = number(end) if isinstance(end, stan.Expression) else end
            mine = number(bound)
            is_within = (
                isinstance(value, float | int) and mine is not None and sign * (value - mine) >= 0
            )
            if end == bound or is_within:
                return False
        return True

    lowest = [family.lowest, limits.first, 0 if law.family == "pareto" else None]
    return stan.Range(
        bounds.first if cuts(bounds.first, lowest, 1) else None,
        bounds.last if cuts(bounds.last, [family.highest, limits.last], -1) else None,
    )


def is_halved(law: stan.Distribution, limits: stan.Range) -> bool:
    """Whether the one limit is the centre, which leaves half whatever the other arguments are."""
    letter = FAMILIES.get(law.family, _USERS).centre
    centre = law.arguments[LETTERS.index(letter)] if letter else None
    centre = ZERO if law.family == "std_normal" else centre
    ends = [end for end in (limits.first, limits.last) if end]
    if centre is None or len(ends) != 1:
        return False
    return ends[0] == centre or (number(centre) is not None and number(centre) == number(ends[0]))


def code_of(
    draw: Draw, name: str, given: str, kind: stan.Type, bounds: stan.Range, names: Names
) -> stan.Body:
    """Statements that draw into the variable `name`, within the bounds.

    Args:
        given: The variable that has the data as they were given.
        kind: The type with which the drawn variable was declared.
    """
    element = moved(draw.solution.element, name)
    if draw.mass:
        return _by_inversion(draw, element, kind, names)
    law, value = draw.law, draw.solution.value
    limits = law.truncation or NO_LIMITS
    if value == DRAWN and law.family in FAMILIES:
        limits, bounds = _tighter(limits, cutting(bounds, law)), NO_LIMITS
    if law.family in FAMILIES:
        drawn = _of_family(law, limits, moved(draw.solution.element, given), kind)
        drawn = _shaped(drawn, draw.shape) if FAMILIES[law.family].variate == "v" else drawn
    else:
        drawn, bounds = stan.Call(f"{law.family}_rng", law.arguments), _tighter(bounds, limits)
    body: stan.Body = (stan.Assignment(element, "=", stan.with_parts(value, {DRAWN: drawn})),)
    if bounds == NO_LIMITS:
        return body
    low, high = _closed(bounds)
    template = "min(x) >= low && max(x) <= high" if draw.shape.axes else "x >= low && x <= high"
    return until(expression(template, x=element, low=low, high=high), body, names)


def _of_family(
    law: stan.Distribution, limits: stan.Range, given: stan.Expression, kind: stan.Type
) -> stan.Expression:
    parts: dict[str, stan.Expression] = dict(zip(LETTERS, law.arguments, strict=False))
    parts |= {"total": stan.Call("sum", (given,)), "size": kind.sizes[0] if kind.sizes else ZERO}
    if FAMILIES[law.family].variate == "v":
        letters = zip(LETTERS, FAMILIES[law.family].arguments, strict=False)
        parts |= {k: stan.Call("to_vector", (parts[k],)) for k, type_ in letters if type_ == "v"}
    whole = expression(draw_of(law.family), **parts)
    if limits == NO_LIMITS:
        return whole
    if is_halved(law, limits) and number(limits.first) == 0:
        return stan.Call("abs", (whole,))
    return stan.Call(f"truncated_{law.family}_rng", (*law.arguments, *_closed(limits)))


def _shaped(vector: stan.Expression, shape: Shape) -> stan.Expression:
    if shape.dimensions:
        return stan.Call("to_array_1d", (vector,))
    return vector if shape.kind == "vector" else stan.Unary("'", vector)


def _closed(limits: stan.Range) -> tuple[stan.Expression, stan.Expression]:
    return limits.first or _INFINITIES[0], limits.last or _INFINITIES[1]


def _tighter(one: stan.Range, other: stan.Range) -> stan.Range:
    def end(function: str, *ends: stan.Expression | None) -> stan.Expression | None:
        known = tuple(filter(None, ends))
        return stan.Call(function, known) if len(known) > 1 else next(iter(known), None)

    return stan.Range(end("fmax", one.first, other.first), end("fmin", one.last, other.last))


def _by_inversion(draw: Draw, element: stan.Expression, kind: stan.Type, names: Names) -> stan.Body:
    """Count upward until the probabilities pass a uniform number."""
    own = {name: names.unused(name) for name in ("left", "value", "log_mass")}
    mass = stan.with_parts(draw.mass, {draw.solution.element: stan.Name(own["value"])})
    mass = with_whole_densities(stan.renamed(mass, {"target": own["log_mass"]}))
    lower = dict(kind.bounds).get("lower", ZERO)
    start = expression("-1" if lower == ZERO else "lower - 1", lower=lower)
    return statements(_BY_INVERSION, start=start, element=element, mass=mass, **own)
