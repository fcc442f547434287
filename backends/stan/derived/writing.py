"""The Stan code for one draw."""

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


def moved(element: stan.Expression, whole: stan.Expression | str) -> stan.Expression:
    """The same element of another variable or value."""
    if isinstance(element, stan.Indexed):
        return replace(element, base=moved(element.base, whole))
    return stan.Name(whole) if isinstance(whole, str) else whole


def until(kept: stan.Expression, body: stan.Body, names: Names) -> stan.Body:
    return statements(_UNTIL_KEPT, kept=kept, body=body, tries=names.new("tries"))


def bounds_of(kind: stan.Type, element: stan.Expression, shapes: Shapes) -> stan.Range:
    """Those of one element of a variable."""
    bounds = dict(kind.bounds) | ({"lower": ZERO} if kind.name == "positive_ordered" else {})
    ends = bounds.get("lower"), bounds.get("upper")
    return stan.Range(
        *(moved(element, end) if end and shapes.of(end).axes else end for end in ends)
    )


def cutting(bounds: stan.Range, law: stan.Distribution) -> stan.Range:
    """Those of the bounds that may leave out a part of the distribution."""
    family, limits = FAMILIES.get(law.family, _USERS), law.truncation or NO_LIMITS
    lows = [_point(family.lowest, law), limits.first, ZERO if law.family == "pareto" else None]
    highs = [_point(family.highest, law), limits.last]
    return stan.Range(
        None if any(_is_at_most(bounds.first, low) for low in lows) else bounds.first,
        None if any(_is_at_most(high, bounds.last) for high in highs) else bounds.last,
    )


def is_halved(law: stan.Distribution, limits: stan.Range) -> bool:
    """Whether the one limit is the centre, which leaves half whatever the other arguments are."""
    centre = _point(FAMILIES.get(law.family, _USERS).centre, law)
    ends = [end for end in (limits.first, limits.last) if end]
    return len(ends) == 1 and _is_at_most(centre, ends[0]) and _is_at_most(ends[0], centre)


def _point(text: str, law: stan.Distribution) -> stan.Expression | None:
    """One that a family gives as a number or as an argument's letter."""
    arguments = dict(zip(LETTERS, law.arguments, strict=False))
    return arguments.get(text, stan.Literal(text)) if text else None


def _is_at_most(one: stan.Expression | None, other: stan.Expression | None) -> bool:
    """As far as their text shows."""
    first, second = number(one), number(other)
    return one == other if first is None or second is None else first <= second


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
