"""The scalars inside a named value: their labels, and choosing among them by pattern."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache

import numpy as np

from sbcray.errors import SBCError
from sbcray.values import Array, Coords

Patterns = tuple[str, ...] | None
"""Names, labels or globs. None chooses everything."""


@dataclass(frozen=True, eq=False)
class Scalars:
    """The chosen elements of one named value, with their `positions` in it when flattened."""

    name: str
    positions: Array
    labels: list[str]
    indices: list[tuple[int, ...]]


def as_patterns(variables: str | Iterable[str] | None) -> Patterns:
    if variables is None:
        return None
    listed = isinstance(variables, Iterable) and not isinstance(variables, str)
    patterns = tuple(variables) if listed else (variables,)
    if not patterns or not all(isinstance(pattern, str) for pattern in patterns):
        raise SBCError(f"variables must be one or more names or patterns, but is {variables!r}.")
    return tuple(map(str, patterns))


def chosen(patterns: Patterns, name: str, label: str) -> bool:
    """Only ``*`` and ``?`` are special in a pattern, since labels hold brackets."""
    if patterns is None:
        return True
    return any(fnmatchcase(text, p.replace("[", "[[]")) for p in patterns for text in (name, label))


def unmatched(patterns: Patterns, scalars: Iterable[tuple[str, str]]) -> list[str]:
    """The patterns that choose none of these ``(name, label)`` pairs."""
    pairs = list(scalars)
    return [p for p in patterns or () if not any(chosen((p,), *pair) for pair in pairs)]


def scalars_of(
    name: str, shape: tuple[int, ...], coords: Coords | None = None, patterns: Patterns = None
) -> Scalars:
    """Labelled from 0, as ``L[1,0]``, or by coordinate, as ``z[ann]``."""
    axes = (coords or {}).get(name) or ()
    ticks = tuple(None if axis is None else tuple(map(str, axis)) for axis in axes)
    return _scalars(name, shape, ticks, patterns)


@lru_cache(maxsize=1024)
def _scalars(
    name: str, shape: tuple[int, ...], ticks: Sequence[Sequence[str] | None], patterns: Patterns
) -> Scalars:
    indices = list(np.ndindex(shape))
    given = dict(enumerate(ticks))
    axes = [
        labels if (labels := given.get(axis)) and len(labels) == size else range(size)
        for axis, size in enumerate(shape)
    ]
    inside = [",".join(str(axis[i]) for axis, i in zip(axes, at, strict=True)) for at in indices]
    if len(set(inside)) < len(inside):  # coordinates that repeat cannot tell elements apart
        return _scalars(name, shape, (), patterns)
    labels = [f"{name}[{text}]" if shape else name for text in inside]
    keep = [i for i, label in enumerate(labels) if chosen(patterns, name, label)]
    return Scalars(
        name, np.array(keep, dtype=int), [labels[i] for i in keep], [indices[i] for i in keep]
    )
