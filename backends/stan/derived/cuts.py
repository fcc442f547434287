"""Cutting a Stan program down to some of its terms, and what those need."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.derived.families import functions_for
from sbcray.backends.stan.derived.nodes import Term
from sbcray.backends.stan.program import StanProgram


def needed(blocks: stan.Blocks, wanted: Collection[str] = ()) -> stan.Blocks:
    """The statements that shape the density, and those that compute what they read or is wanted."""
    read = set(wanted)
    while True:
        kept = {k: stan.rewritten(body, partial(_if_needed, read)) for k, body in blocks.items()}
        names = stan.names_in(tuple(kept.values()))
        if read.issuperset(names):
            return kept
        read.update(names)


def _if_needed(read: set[str], statement: stan.Statement) -> stan.Body:
    match statement:
        case stan.If() | stan.For() | stan.While() | stan.Scope():
            is_needed = bool(stan.bodies(statement))
        case stan.Jump() | stan.CallStatement():
            is_needed = "print" not in stan.called(statement)
        case _:
            adds = any(map(stan.adds_density, stan.walk(statement)))
            is_needed = adds or stan.assigned_by(statement) in read
    return (statement,) if is_needed else ()


def cut(
    body: stan.Body,
    code: Callable[[Term], stan.Body] = lambda _: (),
    known: Collection[str] = (),
    wanted: Collection[str] = (),
) -> stan.Body:
    """With `code` in place of each term, and only what that and the `wanted` variables need.

    The `known` variables have their values already.
    """

    def change(node: stan.Statement) -> stan.Body:
        if isinstance(node, Term):
            return placed(code(node), node.place)
        is_known = not isinstance(node, stan.For) and stan.assigned_by(node) in known
        return () if is_known or isinstance(node, stan.CallStatement) else (node,)

    [kept] = needed({"": stan.rewritten(body, change)}, wanted).values()
    return kept


def placed(body: stan.Body, place: stan.Place | None) -> stan.Body:
    return stan.rewritten(body, lambda node: [replace(node, place=node.place or place)])


def local(body: stan.Body) -> stan.Body:
    """In braces of its own, if it declares anything."""
    if not any(isinstance(node, stan.Declaration) for node in body):
        return body
    freed = [
        replace(node, type=node.type.unconstrained())
        if isinstance(node, stan.Declaration)
        else node
        for node in body
    ]
    return (stan.Scope(tuple(freed)),)


def program_of(source: StanProgram, blocks: stan.Blocks) -> StanProgram:
    """With the functions that it calls: those of `source`, and sbcray's own."""
    body = tuple(blocks.values())
    offered = source.blocks.get("functions", ()) + functions_for(stan.called(body))
    functions = stan.all_of(stan.Function, offered)
    kept: stan.Body = ()
    while len(called := _called(functions, (body, kept))) > len(kept):
        kept = called
    blocks = {"functions": kept} | blocks
    return StanProgram.of({name: block for name, block in blocks.items() if block})


def _called(functions: list[stan.Function], root: object) -> stan.Body:
    used = {getattr(n, key, "") for n in stan.walk(root) for key in ("function", "family", "name")}
    return tuple(each for each in functions if used & {each.name, *_stems(each.name)})


def _stems(name: str) -> tuple[str, ...]:
    """The other names that a user's density or cdf is called by."""
    stem, _, suffix = name.rpartition("_")
    if suffix not in ("lpdf", "lpmf", "lcdf", "lccdf"):
        return ()
    return stem, f"{stem}_lupdf", f"{stem}_lupmf"
