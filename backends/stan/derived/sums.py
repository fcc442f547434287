"""The sums that a program adds to ``target``, taken apart."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.derived.code import DENSITIES, ONE, values_in
from sbcray.backends.stan.derived.families import FAMILIES
from sbcray.backends.stan.derived.inverses import root_of
from sbcray.backends.stan.slicing import assigned_by

TARGET = stan.Name("target")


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
    if isinstance(node, stan.Call) and node.function.endswith(DENSITIES):
        variate, *arguments = node.arguments
        return stan.Distribution(variate, node.function.rpartition("_")[0], tuple(arguments))
    return node if isinstance(node, stan.Distribution) else None


def has_density(root: object) -> bool:
    return any(map(distribution_of, stan.walk(root)))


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


def without_running_sums(body: stan.Body) -> stan.Body:
    """What was added to a variable such as brms's ``lprior`` goes to ``target`` at once."""
    sums = _running_sums(body)

    def direct(node: stan.Statement) -> list[stan.Statement]:
        value = getattr(node, "value", None)
        if not (assigned_by(node) in sums or (assigned_by(node) == "target" and sums)):
            return [node]
        parts = [part for part in summands(value) if _summed(part) not in sums] if value else []
        if not parts:
            return []
        total = parts[0]
        for part in parts[1:]:
            is_negative = isinstance(part, stan.Unary) and part.operator == "-"
            total = stan.Binary(total, "+-"[is_negative], part.operand if is_negative else part)  # type: ignore[attr-defined]
        return [added(total, node.place)]

    return stan.rewritten(body, direct)


def _summed(summand: stan.Expression) -> str | None:
    is_sum = isinstance(summand, stan.Call) and summand.function == "sum"
    return root_of(summand.arguments[0] if is_sum else summand)  # type: ignore[attr-defined]


def _running_sums(body: stan.Body) -> set[str]:
    """Variables that gather densities, and are read only to be added, once and whole."""
    nodes = list(stan.walk(body))
    inner = [getattr(node, part, ()) for node in nodes for part in ("body", "otherwise")]
    uses: Counter[str | None] = Counter()
    for siblings in (body, *filter(lambda each: isinstance(each, tuple), inner)):
        declared = {stan.Name(n.name) for n in siblings if isinstance(n, stan.Declaration)}
        whole = declared | {stan.Call("sum", (name,)) for name in declared}
        for node in siblings:
            if isinstance(node, stan.Assignment) and node.left == TARGET:
                uses.update(_summed(part) for part in summands(node.value) if part in whole)
    sums = set()
    for name in filter(None, uses):
        steps = [n for n in nodes if isinstance(n, stan.Statement) and assigned_by(n) == name]
        assignments = [step for step in steps if isinstance(step, stan.Assignment)]
        own = len(assignments) + sum(step.left in summands(step.value) for step in assignments)
        only_added = list(values_in(body)).count(name) == uses[name] + own
        only_grows = all(step.operator in ("=", "+=") for step in assignments)
        is_once = uses[name] == len(steps) - len(assignments)
        if only_added and only_grows and is_once and has_density(tuple(steps)):
            sums.add(name)
    return sums
