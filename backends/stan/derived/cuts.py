"""Cutting a reading down to some of its terms, and what those need."""

from collections.abc import Callable, Collection
from dataclasses import replace

from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.derived.code import unconstrained
from sbcray.backends.stan.derived.families import functions_for
from sbcray.backends.stan.derived.nodes import Term
from sbcray.backends.stan.program import StanProgram
from sbcray.backends.stan.slicing import assigned_by, needed


def cut(
    body: stan.Body,
    code: Callable[[Term], stan.Body],
    known: Collection[str] = (),
    wanted: Collection[str] = (),
) -> stan.Body:
    """With `code` in place of each term, and only what that and the `wanted` variables need.

    The `known` variables have their values already.
    """

    def change(node: stan.Statement) -> stan.Body:
        if isinstance(node, Term):
            return placed(code(node), node.place)
        is_known = not isinstance(node, stan.For) and assigned_by(node) in known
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
        replace(node, type=unconstrained(node.type)) if isinstance(node, stan.Declaration) else node
        for node in body
    ]
    return (stan.Scope(tuple(freed)),)


def program_of(source: StanProgram, blocks: stan.Blocks) -> StanProgram:
    """With the functions that it calls: those of `source`, and sbcray's own."""
    body = tuple(statement for block in blocks.values() for statement in block)
    users = [f for f in source.blocks.get("functions", ()) if isinstance(f, stan.Function)]
    kept: stan.Body = ()
    while True:
        nodes = list(stan.walk(body + kept))
        used = {getattr(n, key, "") for n in nodes for key in ("function", "family", "name")}
        called = tuple(f for f in users if used & {f.name, *_stems(f.name)})
        if len(called) == len(kept):
            break
        kept = called
    blocks = {"functions": kept + functions_for(body)} | blocks
    return StanProgram.of({name: block for name, block in blocks.items() if block})


def _stems(name: str) -> tuple[str, ...]:
    """The other names that a user's density or cdf is called by."""
    stem, _, suffix = name.rpartition("_")
    if suffix not in ("lpdf", "lpmf", "lcdf", "lccdf"):
        return ()
    return stem, f"{stem}_lupdf", f"{stem}_lupmf"
