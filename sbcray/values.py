"""Named values, in the one form that generators, backends and the store agree on.

A value is a NumPy array, or a scalar. Fresh and stored simulations both pass
through `plain`, so a backend cannot tell them apart.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sbcray.errors import SBCError

Array = NDArray[Any]
Values = dict[str, Any]

Coords = Mapping[str, Sequence[Sequence[Any] | None]]
"""For each name, the labels along each of its axes; None where an axis has none."""

GIB = 2**30
NUMBERS = "biuf"
NUMBERS_TEXT_TIMES = NUMBERS + "UMm"


def plain(array: Array) -> Any:
    """An array, or the scalar that it holds: Python's own where that keeps the dtype."""
    if array.ndim:
        return array
    native = array.dtype.str[1:] in ("f8", "i8", "b1") or array.dtype.kind == "U"
    return array.item() if native else array[()]


def named_values(items: Mapping[str, Any], what: str, kinds: str = NUMBERS) -> Values:
    """Each of `items` as an array or scalar of one of the dtype `kinds`."""
    if not hasattr(items, "items"):
        raise SBCError(
            f"The {what} must be a dict of names and values, but is a {type(items).__name__}."
        )
    return {name: plain(_array(name, value, what, kinds)) for name, value in items.items()}


def _array(name: str, value: Any, what: str, kinds: str) -> Array:
    if not isinstance(name, str):
        raise SBCError(f"Names in the {what} must be strings, but one is {name!r}.")
    if _has_masked(value):
        raise SBCError(
            f'"{name}" in the {what} has masked values, which would be read as real ones. '
            "Pass the mask as an item of its own."
        )
    if hasattr(value, "detach"):  # PyTorch gives NumPy no tensor that tracks gradients
        value = value.detach()
    try:
        array = np.asarray(value)
        if array.dtype.kind == "U" and not isinstance(value, str | np.ndarray):
            array = np.array(value, dtype=object)  # NumPy turns the numbers among text into text
        if array.dtype.kind in "OT":  # pandas keeps text and nullable numbers as objects
            elements = array.tolist()
            mixed = len({isinstance(element, str) for element in array.flat}) > 1
            array = array if mixed else np.array(elements).reshape(array.shape)
    except ValueError as error:
        raise SBCError(f'"{name}" in the {what} is not a rectangular array: {error}') from None
    if array.dtype.kind not in kinds or (array.dtype.kind == "f" and array.itemsize > 8):
        expected = "numbers" if kinds == NUMBERS else "numbers, text or times, one kind per item"
        raise SBCError(
            f'"{name}" in the {what} must hold {expected}, but is {value!r:.80} '
            f"(dtype {array.dtype})."
        )
    return array


def _has_masked(value: Any) -> bool:
    if np.ma.is_masked(value):
        return True
    holds_objects = getattr(value, "dtype", None) == np.dtype(object) and np.ndim(value) > 0
    if not (holds_objects or isinstance(value, list | tuple)):
        return False
    return any(_has_masked(item) for item in value if not isinstance(item, float | int | str))


def pooled(name: str, draws: Array, truth: Any) -> Array:
    """The joined chains, and the truth last. One code path for both keeps exact ties exact."""
    truth = np.asarray(truth)
    if draws.shape[2:] != truth.shape:
        raise SBCError(
            f'The truth "{name}" has shape {truth.shape}, but the fit\'s has {draws.shape[2:]}.'
        )
    joined = draws.reshape(draws.shape[0] * draws.shape[1], *truth.shape)
    return np.concatenate([joined, truth[None]])


def copied(values: Values) -> Values:
    """C-contiguous copies, which a user's function may change in place without harm."""
    return {k: v.copy() if isinstance(v, np.ndarray) else v for k, v in values.items()}


def same_values(first: Values, second: Values) -> bool:
    """Equal but for the last bits, which differ between processors."""
    return first.keys() == second.keys() and all(
        _same(np.asarray(value), np.asarray(second[name])) for name, value in first.items()
    )


def _same(a: Array, b: Array) -> bool:
    if a.shape != b.shape or a.dtype.kind != b.dtype.kind:
        return False
    if np.array_equal(a, b, equal_nan=a.dtype.kind in "fMm"):
        return True
    if a.dtype.kind != "f":
        return False
    scale = np.abs(b[np.isfinite(b)]).max(initial=0)
    return np.allclose(a, b, rtol=0, atol=1e-12 * scale, equal_nan=True)


def varying_items(data: Sequence[Values]) -> set[str]:
    """The data items that differ between these simulations, and so may depend on the truth."""
    first, names = data[0], {name for items in data for name in items}
    return {
        name
        for name in names
        if any(name not in items for items in data)
        or not all(same_values({name: items[name]}, {name: first[name]}) for items in data)
    }


def size_in_bytes(values: Values) -> int:
    return sum(np.asarray(value).nbytes for value in values.values())


def not_finite(values: Values) -> list[str]:
    """The names of the values that hold NaN or infinity."""
    arrays = {name: np.asarray(value) for name, value in values.items()}
    return [name for name, a in arrays.items() if a.dtype.kind == "f" and not np.isfinite(a).all()]
