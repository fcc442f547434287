"""The parameters of a Stan program whose prior has a mass in closed form."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from sbcray.backends.evidence.priors import Prior, improper, refusal
from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.density import StanDensity
from sbcray.backends.stan.derived.code import expression, number, statements, unconstrained
from sbcray.backends.stan.derived.families import FAMILIES, FAMILIES_OF_TYPES
from sbcray.backends.stan.derived.shapes import Shapes
from sbcray.backends.stan.derived.simulator import is_bounded
from sbcray.backends.stan.derived.sums import added
from sbcray.backends.stan.derived.writing import NO_LIMITS, cutting, is_halved
from sbcray.backends.stan.engine import Engine
from sbcray.backends.stan.program import StanProgram
from sbcray.backends.stan.slicing import assigned_by, names_in, needed
from sbcray.backends.stan.terms import Terms, left_sides
from sbcray.values import Array, Values

_PLAIN_TYPES = "real", "vector", "row_vector", "matrix"
_PICKING = "to_vector to_row_vector to_array_1d transpose col row head tail segment diagonal"
_NO_CDF = "uniform", "loglogistic"  # Stan's for the uniform is wrong beyond its ends


def unwrapped(value: stan.Expression) -> stan.Expression:
    """What a value is made from, by picking and rearranging elements."""
    match value:
        case stan.Indexed(whole) | stan.Unary("'", whole):
            return unwrapped(whole)
        case stan.Call(function, (whole, *_)) if function in _PICKING.split():
            return unwrapped(whole)
    return value


def is_copy(value: stan.Expression, terms: Terms, seen: Collection[str] = ()) -> bool:
    """Whether it only picks, joins and shifts data and parameters, and so needs no Jacobian."""
    match unwrapped(value):
        case stan.Binary(left, "+" | "-", right):
            moved = [side for side in (left, right) if number(side) is None]
            return len(moved) == 1 and is_copy(moved[0], terms, seen)
        case stan.Call("append_row" | "append_array", parts):
            return all(is_copy(part, terms, seen) for part in parts)
        case stan.Name(name):
            steps = [] if name in seen else terms.feeding([name])
            own = [getattr(s.node, "value", None) for s in steps if assigned_by(s.node) == name]
            return all(is_copy(each, terms, {*seen, name}) for each in own if each)
    return not any(terms.values(value, set()))


class KnownPriors:
    """Raises for a prior that cannot be normalised at all.

    Attributes:
        cutting: The transformed parameters whose bounds may cut off a part of the prior.
        cut: The parameters that they read.
    """

    def __init__(self, program: StanProgram, terms: Terms, prior: Prior) -> None:
        self._blocks, self._terms, self._prior = program.blocks, terms, prior
        self._kinds = {v.name: v.type for v in program.declarations("parameters")}
        self._shapes = Shapes(_types_in(program))
        bounded = [v.name for v in program.declarations("transformed parameters") if v.type.bounds]
        self.cutting = [name for name in bounded if terms.read([name]) <= self._kinds.keys()]
        self.cut = terms.read(self.cutting)
        self._imputed = set(filter(self._is_imputed, self._kinds))
        for name in self._kinds:
            self._refuse_unsound(name)
        self._flat = {name: body for name in self._kinds if (body := self._as_uniform(name))}
        self._stated: dict[str, dict[int, stan.Body]] = {}
        for name in self._kinds:
            laws = {index: self._normalised(name, index) for index in prior.of(name)}
            if laws and all(laws.values()):
                self._stated[name] = laws

    def given(self, data: Values) -> set[str]:
        """Those that these data give one density in each element."""
        counts = self._counts(data)
        known = {*self._flat, *self._imputed}
        for name, kind in self._kinds.items():
            is_counted = name in self._stated or not self._prior.of(name)
            if name in known or name in self._prior.hidden or not is_counted:
                continue
            if (counts[name] == 1).all():  # as they are if it has no elements
                known.add(name)
            elif not (counts[name].all() or is_bounded(kind) or name in self.cut):
                where = " in some elements" if counts[name].any() else ""
                raise improper([name], f"is flat{where} and has no bounds")
        return known

    def normalised(self, names: Collection[str], others: Mapping[int, stan.Body]) -> stan.Blocks:
        """With mass 1 in each of these priors, and `others` for the nodes with those ids."""
        changes = dict(others)
        for name in self._stated.keys() & names:
            changes |= {id(self._node(index)): body for index, body in self._stated[name].items()}
        blocks = self._with(changes)
        widths = tuple(node for name, body in self._flat.items() if name in names for node in body)
        return blocks | {"model": blocks["model"] + widths}

    def _node(self, index: int) -> stan.Statement:
        return self._terms.located[index].node

    def _with(self, changes: Mapping[int, stan.Body]) -> stan.Blocks:
        def changed(node: stan.Statement) -> stan.Body:
            return changes.get(id(node), (node,))

        return {name: stan.rewritten(body, changed) for name, body in self._blocks.items()}

    def _varies(self, root: object) -> frozenset[str]:
        return self._terms.read(names_in(root)).intersection(self._kinds)

    def _bounds(self, name: str) -> stan.Range:
        bounds = dict(self._kinds[name].bounds)
        return stan.Range(bounds.get("lower"), bounds.get("upper"))

    def _is_fixed(self, limits: stan.Range) -> bool:
        """Whether each is one number, which no parameter moves."""
        ends = [end for end in (limits.first, limits.last) if end]
        return not (self._varies(limits) or any(self._shapes.of(end).axes for end in ends))

    def _is_imputed(self, name: str) -> bool:
        """Whether it fills gaps in data, whose one statement then gives it its density too."""
        pairs = zip(self._terms.located, self._terms.statements, strict=True)
        own = [located.node for located, statement in pairs if name in statement.variates]
        is_free = self._kinds[name].name in _PLAIN_TYPES and self._bounds(name) == NO_LIMITS
        if not is_free or self._prior.of(name) or len(own) != 1:
            return False
        return all(is_copy(side, self._terms) for side in left_sides(own[0]))

    def _refuse_unsound(self, name: str) -> None:
        prior, declaration = self._prior, self._terms.declarations[name]
        if self._terms.read(names_in(self._bounds(name))) & prior.responses:
            raise refusal(declaration, "has a bound that reads the response, so no prior fits it.")
        if prior.of(name) or name in prior.hidden or name in self._imputed:
            return
        for located, statement in zip(self._terms.located, self._terms.statements, strict=True):
            calls = [getattr(node, "function", "") for node in stan.walk(located.node)]
            may_hide = name in statement.reads and any(call.endswith("_lp") for call in calls)
            if may_hide or name in statement.variates:
                reason = f"may hold the prior of {name} as well. Give that a statement of its own."
                raise refusal(statement, reason)

    def _as_uniform(self, name: str) -> stan.Body:
        """The constant of a parameter that has only its bounds."""
        low, high = self._bounds(name).first, self._bounds(name).last
        if self._prior.of(name) or not (low and high and self._is_fixed(self._bounds(name))):
            return ()
        is_scalar = not self._shapes.of(stan.Name(name)).axes
        count = expression("1" if is_scalar else "num_elements(x)", x=name)
        return statements("target += -count * log(high - low);", count=count, high=high, low=low)

    def _normalised(self, name: str, index: int) -> stan.Body:
        """Statements that give its variate mass 1, whatever else is given. Empty if none do."""
        law, kind = self._node(index), self._kinds[name]
        if not (isinstance(law, stan.Distribution) and self._is_draw(name, law, index)):
            return ()
        if kind.name not in _PLAIN_TYPES:
            return (law,) if law.family in FAMILIES_OF_TYPES.get(kind.name, ()) else ()
        if any(law.family in families for families in FAMILIES_OF_TYPES.values()):
            return ()
        cut = cutting(self._bounds(name), law)
        if cut == NO_LIMITS:
            return (law,)
        is_scalar = FAMILIES[law.family].variate == "r"
        if is_scalar and is_halved(law, cut) and not law.truncation:
            return law, *statements("target += size(x) * log(2);", x=law.variate)
        if self._varies(law.arguments) - {name} and len(self._prior.of(name)) == 1:
            raise refusal(
                self._prior.statements[index],
                f"is cut off by the bounds of {name}, by a share that depends on other parameters. "
                "If it is a prior, end it with T[lower, upper]. If it imputes censored data, add "
                "their lcdf or lccdf to target instead.",
            )
        has_cdf = is_scalar and law.family not in _NO_CDF and not law.truncation
        is_fixed = self._is_fixed(cut) and not self._varies(law.arguments)
        return (replace(law, truncation=cut),) if has_cdf and is_fixed else ()

    def _is_draw(self, name: str, law: stan.Distribution, index: int) -> bool:
        """Whether it gives a whole density to elements, given other parameters or earlier ones."""
        is_circular = law.family == "von_mises"
        if law.family not in FAMILIES or is_circular or unwrapped(law.variate) != stan.Name(name):
            return False
        control = self._terms.read(self._terms.located[index].control)
        if control & self._kinds.keys() or self._is_repeated(law):
            return False

        def without_earlier(node: stan.Node) -> stan.Node | None:
            return stan.Literal("0") if _precedes(node, law.variate) else None

        given = stan.substituted((law.arguments, law.truncation), without_earlier)
        return name not in self._varies(given)

    def _is_repeated(self, law: stan.Distribution) -> bool:
        """Whether one variate meets many arguments, and so gets a density for each."""
        family = FAMILIES[law.family]

        def is_many(value: stan.Expression) -> bool:
            shape = self._shapes.of(value)
            return bool(shape.axes if family.variate == "r" else shape.dimensions)

        return any(map(is_many, law.arguments)) and not is_many(law.variate)

    def _counts(self, data: Values) -> dict[str, Array]:
        bound = self._counter.bound(data, 1)
        counts = bound.gradient(np.zeros(bound.size))
        places = StanDensity(bound, self._counter.program.declarations("parameters"), dict).layout
        return {name: counts[places.coordinates.get(name, [])] for name in self._kinds}

    @cached_property
    def _counter(self) -> Engine:
        """A program whose gradient counts the densities that each element is given."""
        changes: dict[int, stan.Body] = {id(each.node): () for each in self._terms.located}
        for index in (index for laws in self._stated.values() for index in laws):
            law = self._node(index)
            assert isinstance(law, stan.Distribution)
            changes[id(law)] = (added(law.variate),)
        blocks = self._with(changes)
        free = [stan.Declaration(unconstrained(kind), name) for name, kind in self._kinds.items()]
        computed = {k: body for k, body in blocks.items() if k not in ("functions", "parameters")}
        kept = needed(computed, names_in(tuple(free)))
        return Engine(StanProgram.of(blocks | kept | {"parameters": tuple(free)}))


def _types_in(program: StanProgram) -> dict[str, stan.Type]:
    """Of every variable, the local ones too, and of what each function returns."""
    functions = [f for f in program.blocks.get("functions", ()) if isinstance(f, stan.Function)]
    nodes = stan.walk(tuple(body for name, body in program.blocks.items() if name != "functions"))
    types = {node.name: node.type for node in nodes if isinstance(node, stan.Declaration)}
    return types | {function.name: function.returns for function in functions}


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
            return (number(first) or 1) < (number(own) or 0) and (
                first is None or bool(number(first))
            )
    return False
