"""Mixtures, read as the draw of a component and then of what that component gives."""

from collections import defaultdict
from typing import NamedTuple

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.derived.code import ZERO, expression, statements
from sbcray.backends.stan.derived.nodes import Draw
from sbcray.backends.stan.derived.shapes import Shapes
from sbcray.backends.stan.derived.sums import added, distribution_of, summands
from sbcray.backends.stan.derived.variates import Variates


class Mixture(NamedTuple):
    """Each stands by itself, with its own copy of the variable that holds the components."""

    stated: stan.Body
    drawn: stan.Body


def mixture_of(
    call: stan.Expression, before: stan.Body, variates: Variates, shapes: Shapes
) -> Mixture | None:
    """`before` are the statements that lead up to it, in its own body."""
    match call:
        case stan.Call("log_mix", (share, first, second)):
            shares: stan.Expression | None = expression("[p, 1 - p]'", p=share)
            components: stan.Expression = stan.Container("{}", (first, second))
        case stan.Call("log_mix", (shares, components)):
            pass
        case stan.Call("log_sum_exp", (first, second)):
            shares, components = None, stan.Container("{}", (first, second))
        case stan.Call("log_sum_exp", (components,)):
            shares = None
        case _:
            return None
    own = variates.names.new("log_weights")
    match components:
        case stan.Container(_, items) | stan.Unary("'", stan.Container(_, items)):
            kind = stan.Type("vector", sizes=(stan.Literal(str(len(items))),))
            steps: stan.Body = tuple(
                stan.Assignment(expression(f"{own}[{number}]"), "=", item)
                for number, item in enumerate(items, start=1)
            )
            steps, stated = (stan.Declaration(kind, own), *steps), (added(call),)
        case stan.Name(name) if steps := _steps(name, own, before, shapes):
            stated = (*steps, added(stan.renamed(call, {name: own})))  # type: ignore[assignment]
        case _:
            return None
    drawn = _drawn(own, steps, shares, variates, shapes)
    return Mixture(stated, drawn) if drawn else None


def _steps(name: str, own: str, before: stan.Body, shapes: Shapes) -> stan.Body:
    """The statements that fill a variable, as they would fill another. They change nothing else."""
    steps: list[stan.Statement] = [stan.Declaration(shapes.types[name], own)]
    for statement in before:
        changed = set(map(stan.assigned_by, stan.all_of(stan.Assignment, statement)))
        local = {node.name for node in stan.all_of(stan.Declaration, statement)}
        if isinstance(statement, stan.Declaration) and statement.name == name:
            steps = [stan.Declaration(statement.type, own, statement.value)]
        elif name in changed:
            if changed - local - {name}:
                return ()
            steps.append(stan.renamed(statement, {name: own}))
    return tuple(steps)


def _drawn(
    own: str, steps: stan.Body, shares: stan.Expression | None, variates: Variates, shapes: Shapes
) -> stan.Body:
    component = stan.Name(variates.names.new("component"))
    shapes = shapes.within(stan.walk(steps))
    by_component: dict[stan.Expression, set[stan.Expression]] = defaultdict(set)
    unread: list[stan.Node] = []

    def law_of(node: stan.Node) -> stan.Distribution | None:
        law = distribution_of(node)
        return law if law and not variates.is_constant(law.variate) else None

    def draws(step: stan.Statement) -> list[stan.Statement]:
        laws = list(filter(None, map(law_of, stan.walk(getattr(step, "value", None)))))
        match step:
            case stan.Assignment(stan.Indexed(stan.Name(name), (index,)), "=" | "+=", value) if (
                name == own and laws == list(filter(None, map(law_of, summands(value))))
            ):
                by_component[index] |= {law.variate for law in laws}
                bodies = [variates.drawn(law, shapes) for law in laws]
                unread.extend(law for law, body in zip(laws, bodies, strict=True) if not body)
                body = tuple(statement for each in bodies for statement in each)
                return [stan.If(stan.Binary(component, "==", index), body)] if body else []
        unread.extend(laws)
        return [] if stan.assigned_by(step) == own else [step]

    choices = stan.rewritten(steps, draws)
    weights = stan.substituted(steps, lambda node: ZERO if law_of(node) else None)
    drawn = {node.solution.name for node in stan.all_of(Draw, choices)}
    read = stan.names_in((weights, shares))
    are_alike = len(set(map(frozenset, by_component.values()))) == 1
    is_divided = len(drawn) > 1 and drawn & variates.flow.parameters  # between prior and likelihood
    if unread or is_divided or not drawn or not are_alike:
        return ()
    if drawn & {*read, *variates.flow.read(read)}:
        return ()
    chances = "softmax(to_vector(w) + log(to_vector(p)))" if shares else "softmax(to_vector(w))"
    values = {getattr(node, "value", None) for node in stan.walk(weights)}
    if shares and values <= {None, ZERO}:
        weights, chances = (), "to_vector(p)"
    template = f"int k = categorical_rng({chances});"
    return (*weights, *statements(template, k=component.name, w=own, p=shares or ZERO), *choices)
