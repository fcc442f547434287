"""The sums that a program adds to ``target``, taken apart."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.derived.code import ONE, number
from sbcray.backends.stan.derived.families import FAMILIES
from sbcray.backends.stan.derived.shapes import Shapes

TARGET = stan.Name("target")
TAILS = "_lcdf", "_lccdf"
_DENSITIES = "_lpdf", "_lupdf", "_lpmf", "_lupmf"


def added(value: stan.Expression, place: stan.Place | None = None) -> stan.Assignment:
    return stan.Assignment(TARGET, "+=", value, place=place)


def summands(value: stan.Expression) -> Iterator[stan.Expression]:
    """One that is subtracted comes with a minus before it."""
    match value:
        case stan.Binary(left, "+" | "-" as sign, right):
            yield from summands(left)
            yield from summands(right if sign == "+" else stan.Unary("-", right))
        case stan.Unary("+", operand) | stan.Unary("-", stan.Unary("-", operand)):
            yield from summands(operand)
        case stan.Binary(stan.Unary("-", factor), "*", right):
            yield stan.Unary("-", stan.Binary(factor, "*", right))
        case _:
            yield value


def distribution_of(node: stan.Node) -> stan.Distribution | None:
    """The distribution statement that says what a call of a density does."""
    if isinstance(node, stan.Call) and node.function.endswith(_DENSITIES):
        variate, *arguments = node.arguments
        return stan.Distribution(variate, node.function.rpartition("_")[0], tuple(arguments))
    return node if isinstance(node, stan.Distribution) else None


def laws_in(root: object) -> list[stan.Distribution]:
    return list(filter(None, map(distribution_of, stan.walk(root))))


def left_sides(root: object) -> tuple[stan.Expression, ...]:
    """What is given a density or a tail's probability in it."""
    tails = [call for call in stan.all_of(stan.Call, root) if call.function.endswith(TAILS)]
    return (*(law.variate for law in laws_in(root)), *(call.arguments[0] for call in tails))


def truncated_by(law: stan.Distribution, summand: stan.Expression) -> stan.Distribution | None:
    """The truncated distribution, if the summand is what would normalise that."""

    def point(call: stan.Expression, suffix: str) -> stan.Expression | None:
        is_own = isinstance(call, stan.Call) and call.function == law.family + suffix
        at, *arguments = getattr(call, "arguments", (None,)) or (None,)
        return at if is_own and tuple(arguments) == law.arguments else None

    match summand:
        case stan.Unary("-", stan.Binary(_, "*", stan.Call() as mass)) | stan.Unary("-", mass):
            low, high = point(mass, "_lccdf"), point(mass, "_lcdf")
        case _:
            return None
    if isinstance(mass, stan.Call) and mass.function == "log_diff_exp":
        larger, smaller = mass.arguments
        low = point(smaller, "_lcdf") or point(larger, "_lccdf")
        high = point(larger, "_lcdf") or point(smaller, "_lccdf")
        if not (low and high):
            return None
    if law.truncation or law.family not in FAMILIES or not (low or high):
        return None
    if low and FAMILIES[law.family].variate == "i":  # a cdf includes its point
        low = stan.Binary(low, "+", ONE)
    return replace(law, truncation=stan.Range(low, high))


def call_of(law: stan.Distribution, suffix: str, at: stan.Expression) -> stan.Call:
    return stan.Call(f"{law.family}_{suffix}", (at, *law.arguments), conditional=True)


def log_share(
    law: stan.Distribution, limits: stan.Range, is_discrete: bool = False
) -> stan.Expression:
    """The log of the distribution's mass within the limits."""
    low, high = limits.first, limits.last
    if low and is_discrete:  # a cdf includes its point
        low = stan.Binary(low, "-", ONE)
    if low and not high:
        return call_of(law, "lccdf", low)
    ends = tuple(call_of(law, "lcdf", end) for end in (high, low) if end)
    return stan.Call("log_diff_exp", ends) if low else ends[0]


class RunningSums:
    """Variables such as brms's ``lprior``, which gather densities only to add them to target."""

    def __init__(self, body: stan.Body) -> None:
        self._names = _running_sums(body)

    def direct(self, node: stan.Statement, shapes: Shapes) -> stan.Body:
        """The statement with what it adds to such a sum added to ``target`` at once."""
        name, value = stan.assigned_by(node), getattr(node, "value", None)
        if not (name in self._names or (name == "target" and self._names)):
            return (node,)
        parts = [p for p in summands(value) if _summed(p) not in self._names] if value else []
        if all(map(_is_zero, parts)):
            return ()
        total = reduce(_plus, parts)
        if name != "target" and shapes.of(total).axes:
            total = stan.Call("sum", (total,))
        return (added(total, node.place),)

    def without(self, body: stan.Body, shapes: Shapes) -> stan.Body:
        return stan.rewritten(body, lambda node: self.direct(node, shapes))


def _plus(total: stan.Expression, summand: stan.Expression) -> stan.Expression:
    if isinstance(summand, stan.Unary) and summand.operator == "-":
        return stan.Binary(total, "-", summand.operand)
    return stan.Binary(total, "+", summand)


def _is_zero(value: stan.Expression) -> bool:
    is_filled = isinstance(value, stan.Call) and value.function.startswith("rep_")
    return number(value.arguments[0] if is_filled else value) == 0  # type: ignore[attr-defined]


def _summed(summand: stan.Expression) -> str | None:
    is_sum = isinstance(summand, stan.Call) and summand.function == "sum"
    return stan.root_of(summand.arguments[0] if is_sum else summand)  # type: ignore[attr-defined]


def _running_sums(body: stan.Body) -> set[str]:
    """Variables that gather densities, and are read only to be added, once and whole."""
    nodes = stan.all_of(stan.Statement, body)
    inner = [each for node in nodes for each in stan.bodies(node).values()]
    uses: Counter[str | None] = Counter()
    for siblings in (body, *inner):
        declared = {stan.Name(n.name) for n in siblings if isinstance(n, stan.Declaration)}
        whole = declared | {stan.Call("sum", (name,)) for name in declared}
        for node in siblings:
            if isinstance(node, stan.Assignment) and node.left == TARGET:
                uses.update(_summed(part) for part in summands(node.value) if part in whole)
    sums = set()
    for name in filter(None, uses):
        steps = [node for node in nodes if stan.assigned_by(node) == name]
        assignments = [step for step in steps if isinstance(step, stan.Assignment)]
        own = len(assignments) + sum(step.left in summands(step.value) for step in assignments)
        only_added = list(stan.values_in(body)).count(name) == uses[name] + own
        only_grows = all(step.operator in ("=", "+=") for step in assignments)
        is_once = uses[name] == len(steps) - len(assignments)
        if only_added and only_grows and is_once and laws_in(tuple(steps)):
            sums.add(name)
    return {name for name in sums if not _is_overwritten(name, body, is_filled=False)}


def _is_overwritten(name: str, body: stan.Body, is_filled: bool) -> bool:
    """Whether an ``=`` may discard densities that the variable has gathered."""
    for node in body:
        match node:
            case stan.Declaration() if node.name == name:
                is_filled = False
            case stan.Assignment(stan.Name() as left, "=", value) if left.name == name:
                if is_filled and left not in summands(value):
                    return True
        repeats = isinstance(node, stan.For | stan.While)
        inner = stan.bodies(node).values()
        if any(_is_overwritten(name, each, is_filled or repeats) for each in inner):
            return True
        steps = [
            step for step in stan.all_of(stan.Statement, node) if stan.assigned_by(step) == name
        ]
        is_filled = is_filled or bool(laws_in(tuple(steps)))
    return False
