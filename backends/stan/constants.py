"""A Stan program with the constants that ``~`` and ``_lupdf`` drop."""

from dataclasses import replace

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.derived.code import ONE, expression, statements
from sbcray.backends.stan.derived.families import FAMILIES
from sbcray.backends.stan.derived.sums import added, call_of, log_share

_AT, _INDEX = "sbcray_element", "sbcray_i"

# Stan's overloading finds an argument's type, so that nothing here need know it.
_ELEMENTS = f"""
real {_AT}(real x, int i) {{ return x; }}
real {_AT}(vector x, int i) {{ return x[i]; }}
real {_AT}(row_vector x, int i) {{ return x[i]; }}
real {_AT}(array[] real x, int i) {{ return x[i]; }}
int {_AT}(int x, int i) {{ return x; }}
int {_AT}(array[] int x, int i) {{ return x[i]; }}
"""


def with_constants(blocks: stan.Blocks) -> stan.Blocks:
    functions = {getattr(function, "name", "") for function in blocks.get("functions", ())}

    def stated(node: stan.Statement) -> stan.Body:
        if not isinstance(node, stan.Distribution):
            return (node,)
        family = FAMILIES.get(node.family)
        is_discrete = family.variate in "ic" if family else f"{node.family}_lpmf" in functions
        density = call_of(node, "lpmf" if is_discrete else "lpdf", node.variate)
        return (added(density, node.place), *_truncation(node, is_discrete))

    restored = {
        name: with_whole_densities(stan.rewritten(body, stated)) for name, body in blocks.items()
    }
    if _AT in stan.called(tuple(restored.values())):
        restored["functions"] = statements(_ELEMENTS) + restored.get("functions", ())
    return restored


def with_whole_densities(body: stan.Body) -> stan.Body:
    """With no call of an unnormalised density, nor one's name, as ``reduce_sum`` takes."""

    def normalised(name: str) -> str:
        is_partial = name.endswith(("_lupdf", "_lupmf"))
        return name[:-4] + name[-3:] if is_partial else name

    def change(node: stan.Node) -> stan.Node | None:
        if isinstance(node, stan.Call):
            arguments = stan.substituted(node.arguments, change)
            return replace(node, function=normalised(node.function), arguments=arguments)
        return stan.Name(normalised(node.name)) if isinstance(node, stan.Name) else None

    return stan.substituted(body, change)


def _truncation(law: stan.Distribution, is_discrete: bool) -> stan.Body:
    """What ``T[,]`` adds, which Stan drops where it is constant."""
    if law.truncation in (None, stan.Range(None, None)):
        return ()
    if law.family not in FAMILIES:  # a user's own is truncated one value at a time
        return _of_element(law, is_discrete)

    def element(whole: stan.Expression) -> stan.Expression:
        return stan.Call(_AT, (whole, stan.Name(_INDEX)))

    single = replace(
        law, variate=element(law.variate), arguments=tuple(map(element, law.arguments))
    )
    count = expression("size(x)", x=law.variate)
    for argument in law.arguments:
        count = expression("size(x) == 1 ? count : size(x)", x=argument, count=count)
    return (stan.For(_INDEX, stan.Range(ONE, count), _of_element(single, is_discrete)),)


def _of_element(law: stan.Distribution, is_discrete: bool) -> stan.Body:
    assert law.truncation
    low, high = law.truncation.first, law.truncation.last
    body: stan.Body = ()
    for end, beyond in ((low, "<"), (high, ">")):
        if end:
            outside = stan.Binary(law.variate, beyond, end)
            body += statements("if (outside) target += negative_infinity();", outside=outside)
    return (*body, added(stan.Unary("-", log_share(law, law.truncation, is_discrete))))
