"""Cutting a Stan program down to the statements that its density needs."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial

from sbcray.backends.stan import syntax as stan

_SIZES = "size", "rows", "cols", "num_elements", "dims"


def needed(blocks: stan.Blocks, wanted: Collection[str] = ()) -> stan.Blocks:
    """The statements that shape the density, and those that compute what they read or is wanted."""
    read = set(wanted)
    while True:
        kept = {k: stan.rewritten(body, partial(_if_needed, read)) for k, body in blocks.items()}
        names = names_in(tuple(kept.values()))
        if read.issuperset(names):
            return kept
        read.update(names)


def _if_needed(read: set[str], statement: stan.Statement) -> Iterable[stan.Statement]:
    match statement:
        case stan.If(_, body, otherwise):
            is_needed = bool(body or otherwise)
        case stan.For(body=body) | stan.While(body=body) | stan.Scope(body):
            is_needed = bool(body)
        case stan.Jump() | stan.CallStatement():
            is_needed = "print" not in stan.called(statement)
        case _:
            adds = any(map(stan.adds_density, stan.walk(statement)))
            is_needed = adds or assigned_by(statement) in read
    return [statement] if is_needed else []


def assigned_by(statement: stan.Statement) -> str | None:
    """The variable that a statement declares or changes."""
    match statement:
        case stan.Declaration(name=name) | stan.For(variable=name):
            return name
        case stan.Assignment(left):
            return names_in(left)[0]
    return None


def names_in(root: object) -> list[str]:
    return [node.name for node in stan.all_of(stan.Name, root)]


def values_in(root: object, indices: bool = True, elements: bool = True) -> Iterator[str]:
    """The names whose values are read, and not only their sizes.

    Without `indices`, what only picks an element is left out. Without `elements`, what is indexed.
    """
    match root:
        case stan.Name(name):
            yield name
        case stan.Call(function) if function in _SIZES:
            return
        case stan.Indexed(base) if not indices:
            yield from values_in(base, indices, elements)
        case stan.Indexed(stan.Name(), inner) if not elements:
            yield from values_in(inner, indices, elements)
        case stan.Node():
            yield from values_in(tuple(vars(root).values()), indices, elements)
        case tuple():
            for part in root:
                yield from values_in(part, indices, elements)
