"""Numbers that describe a data set, the same ones for every simulation of a study.

Items are stacked over simulations and laid out as ``(simulation, column, row)``. NaN is a gap.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from sbcray.values import Array, Values, varying_items

_MOST_ELEMENTS, _MOST_LEVELS = 256, 1024
_MOST_VARYING_COLUMNS, _MOST_COLUMNS = 16, 128
_MOST_INDICES, _MOST_GROUPED = 4, 3
_STACKED_ELEMENTS = 2_000_000


@dataclass(frozen=True)
class _Block:
    """Features of these items. Its function takes their stacks, and gives a row for each."""

    items: tuple[str, ...]
    function: Callable[..., Array]
    width: int


class Features:
    """Chosen by the kinds and shapes of the items in a few examples.

    Attributes:
        items: For each feature, the items that it is computed from.
    """

    def __init__(self, examples: Sequence[Values]) -> None:
        first = {name: np.asarray(item) for name, item in examples[0].items() if np.size(item)}
        changing = varying_items(examples)
        # A response is seldom wider than its covariates, so the narrowest come first.
        names = sorted(first, key=lambda name: (name not in changing, first[name].size))
        varying = [name for name in names if name in changing]
        levels = {name: _levels(name, examples) for name in names}
        self._blocks = []
        with np.errstate(all="ignore"):
            for items, function in _recipes(first, names, varying, levels):
                values = function(*(first[name][None] for name in items))
                self._blocks.append(_Block(items, function, values.shape[1]))
        self.items = [block.items for block in self._blocks for _ in range(block.width)]

    def of(self, data: Sequence[Values], wanted: Array | None = None) -> Array:
        """Shaped ``(simulation, feature)``. Features that are not `wanted` may be left as NaN."""
        matrix = np.full((len(data), len(self.items)), np.nan)
        end = 0
        for block in self._blocks:
            start, end = end, end + block.width
            if wanted is not None and not wanted[start:end].any():
                continue
            for rows, stacks in _stacks(data, block.items):
                with np.errstate(all="ignore"):
                    values = block.function(*stacks)[:, : block.width]
                matrix[rows, start : start + values.shape[1]] = values
        return matrix


Recipe = tuple[tuple[str, ...], Callable[..., Array]]


def _recipes(
    first: Values, names: list[str], varying: list[str], levels: dict[str, Array]
) -> Iterator[Recipe]:
    numeric = [name for name in names if first[name].dtype.kind != "U"]
    for name in varying:
        if name in numeric:
            yield (name,), _summaries
        if len(levels[name]):
            yield (name,), partial(_shares, levels[name])
    for length in dict.fromkeys(len(first[name]) for name in varying if first[name].ndim):
        alike = [name for name in names if first[name].shape[:1] == (length,) and length > 1]
        columns = _first_columns(first, [n for n in alike if n in numeric], _MOST_COLUMNS)
        changing = [name for name in columns if name in varying]
        responses = _first_columns(first, changing, _MOST_VARYING_COLUMNS)
        for place, response in enumerate(responses):
            for other in columns[place:]:
                yield (response, other), _covariances
        indices = [name for name in alike if first[name].ndim == 1 and len(levels[name])]
        for index in sorted(indices, key=lambda name: name in varying)[:_MOST_INDICES]:
            for response in responses[:_MOST_GROUPED]:
                if response != index:
                    yield (response, index), partial(_group_means, levels[index])


def _first_columns(first: Values, names: list[str], most: int) -> list[str]:
    """The items that start within the first `most` columns of them all."""
    widths = [first[name][0].size for name in names]
    starts = np.cumsum([0, *widths])
    return [name for name, start in zip(names, starts, strict=False) if start < most]


def _levels(name: str, examples: Sequence[Values]) -> Array:
    """The values of text or of whole numbers. Empty for any other item, or if they are many."""
    items = [np.ravel(example[name]) for example in examples if name in example]
    if any(item.dtype.kind not in "biuU" for item in items):
        return np.empty(0)
    levels = np.unique(np.concatenate(items))
    return levels if 1 < len(levels) <= _MOST_LEVELS else np.empty(0)


def _stacks(
    data: Sequence[Values], items: tuple[str, ...]
) -> Iterator[tuple[list[int], list[Array]]]:
    """Simulations whose items have the same shapes, and those items with a leading axis."""
    groups: dict[tuple[tuple[int, ...], ...], list[int]] = {}
    for row, values in enumerate(data):
        shapes = tuple(np.shape(values.get(name, ())) for name in items)
        if all(0 not in shape and shape[:1] == shapes[0][:1] for shape in shapes):
            groups.setdefault(shapes, []).append(row)
    for shapes, rows in groups.items():
        step = max(1, _STACKED_ELEMENTS // int(sum(map(np.prod, shapes))))
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            yield some, [np.array([data[row][name] for row in some]) for name in items]


def _table(stack: Array) -> Array:
    rows = stack.shape[1] if stack.ndim > 1 else 1
    table = stack.reshape(len(stack), rows, -1).swapaxes(1, 2)
    if table.dtype.kind == "U":  # in a simulation that differs from the examples
        return np.full(table.shape, np.nan)
    return np.where(np.isfinite(table), table.astype(np.float64, order="C"), np.nan)


def _mean(values: Array) -> Array:
    known = ~np.isnan(values)
    return np.asarray(np.where(known, values, 0).sum(axis=-1) / known.sum(axis=-1))


def _centred(table: Array) -> Array:
    """With 0 in the gaps."""
    centred = table - _mean(table)[..., None]
    return np.where(np.isnan(centred), 0, centred)


def _summaries(stack: Array) -> Array:
    table = _table(stack)
    flat = table.reshape(len(table), 1, -1)
    if flat.shape[2] == 1:
        return flat[:, 0]
    parts = [_mean(flat), _mean(np.abs(flat)), np.isnan(flat).mean(axis=2)]
    parts.append(np.full((len(flat), 1), flat.shape[2]))
    parts.append(np.square(_centred(flat)).mean(axis=2))
    parts.append(_autocorrelations(table[:, :_MOST_VARYING_COLUMNS]))
    if table.shape[1] > 1:
        columns = table[:, :_MOST_ELEMENTS]
        parts += [_mean(columns), np.square(_centred(columns)).mean(axis=2)]
        parts.append(_mean(table[:, :, :_MOST_ELEMENTS].swapaxes(1, 2).copy()))
    return np.hstack([*parts, flat[:, 0, :_MOST_ELEMENTS]])


def _autocorrelations(table: Array) -> Array:
    centred = _centred(table)
    lagged = (centred[..., 1:] * centred[..., :-1]).sum(axis=2)
    return np.asarray(lagged / np.square(centred).sum(axis=2))


def _covariances(response: Array, other: Array) -> Array:
    left = _centred(_table(response)[:, :_MOST_VARYING_COLUMNS])
    right = _centred(_table(other)[:, :_MOST_COLUMNS])
    return np.asarray(left @ right.swapaxes(1, 2) / left.shape[2]).reshape(len(left), -1)


def _shares(levels: Array, stack: Array) -> Array:
    flat = stack.reshape(len(stack), -1)
    return np.asarray(_sums_by_level(levels, flat, np.ones(flat.shape)) / flat.shape[1])


def _group_means(levels: Array, response: Array, index: Array) -> Array:
    values = _table(response)[:, 0]
    known, index = ~np.isnan(values), index.reshape(len(index), values.shape[1], -1)[..., 0]
    totals = _sums_by_level(levels, index, np.where(known, values, 0))
    return np.asarray(totals / _sums_by_level(levels, index, known))


def _sums_by_level(levels: Array, index: Array, values: Array) -> Array:
    """Shaped ``(simulation, level)``. A value that the examples lacked counts for none."""
    codes = np.minimum(np.searchsorted(levels, index), len(levels) - 1)
    slots = codes + len(levels) * np.arange(len(index))[:, None]
    weights = values * (levels[codes] == index)
    sums = np.bincount(slots.ravel(), weights.ravel(), minlength=len(index) * len(levels))
    return sums.reshape(len(index), len(levels))
