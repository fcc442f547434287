"""Named values as Stan reads them. Both Stan backends use this.

A value is an array of numbers, so one that Stan holds as a tuple or as complex goes by its parts:
``t.1`` and ``t.2``, or ``z.real`` and ``z.imag``. Each has the axes of the arrays around it first.
"""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import orjson

from sbcray.backends.stan.syntax import Declaration, Type
from sbcray.errors import SBCError, quoted
from sbcray.values import NUMBERS, Array, Values

_LARGEST_INT = 2**31 - 1
TOO_LARGE = (
    "Counts that large usually come from a prior that is too wide, as on the log of a rate. "
    "Narrow the prior."
)


def part_names(declarations: Iterable[Declaration]) -> list[str]:
    return [part for variable in declarations for part in _parts(variable.name, variable.type)]


def _parts(name: str, kind: Type) -> list[str]:
    if kind.name.startswith("complex"):
        return [f"{name}.real", f"{name}.imag"]
    parts = []
    for number, member in enumerate(kind.members, start=1):
        parts += _parts(f"{name}.{number}", member)
    return parts or [name]


def with_empty_arrays(outputs: Values, names: Iterable[str]) -> Values:
    """These of Stan's outputs. It leaves out an array of size 0, yet demands one as input."""
    return {name: outputs.get(name, np.empty(0)) for name in names}


def is_given(variable: Declaration, values: Values) -> bool:
    """A complex one may also be given whole, as in Stan's JSON: with a last axis of length 2."""
    whole = variable.name in values and not variable.type.members
    return whole or values.keys() >= set(part_names([variable]))


def stan_json(values: Values, declarations: list[Declaration]) -> str:
    """The declared items as JSON, with whole numbers written as integers.

    Stan reads an integer as a real wherever one is declared. So counts held as floats or booleans
    arrive as the declared type, and 1.5 for an integer is Stan's own error, which names the item.
    """
    if missing := [variable for variable in declarations if not is_given(variable, values)]:
        raise SBCError(
            f"The Stan program declares the data {quoted(part_names(missing))}, but was given only "
            f"{quoted(values)}."
        )
    items = {v.name: _item(values, v.name, v.type, ()) for v in declarations}
    return orjson.dumps(items, option=orjson.OPT_SERIALIZE_NUMPY).decode()


def _item(values: Values, name: str, kind: Type, at: tuple[int, ...]) -> Any:
    """`at` is its position in the arrays of tuples around it."""
    if kind.members and kind.dimensions:
        shapes = [np.shape(values[part]) for part in _parts(name, kind)]
        [length] = max(shape[len(at) : len(at) + 1] for shape in shapes)
        element = replace(kind, dimensions=kind.dimensions[1:])
        return [_item(values, name, element, (*at, index)) for index in range(length)]
    if kind.members:
        members = enumerate(kind.members, start=1)
        return {
            str(number): _item(values, f"{name}.{number}", member, at) for number, member in members
        }
    if name in values:
        array = _numbers(name, values[name])
    else:
        array = np.stack([_numbers(part, values[part]) for part in _parts(name, kind)], axis=-1)
    if array.size:
        array = array[at]
    fits = np.abs(array) <= _LARGEST_INT
    if kind.name == "int" and (np.isfinite(array) & ~fits).any():
        # Not an SBCError: the other simulations can still be fitted.
        raise OverflowError(
            f'"{name}" holds {np.nanmax(np.abs(array)):.3g}, which is too large for a Stan '
            f"integer, whose limit is {_LARGEST_INT:,}. {TOO_LARGE}"
        )
    whole = (fits & (array == np.trunc(array))).all()
    array = np.asarray(array, np.int64 if whole else np.float64, order="C")
    if not np.isfinite(array).all():  # which orjson would write as null
        return orjson.Fragment(json.dumps(array.tolist()))
    return array if array.ndim and array.size else array.tolist()


def _numbers(name: str, value: Any) -> Array:
    array = np.asarray(value)
    if array.dtype.kind not in NUMBERS:
        raise SBCError(f'The item "{name}" has dtype {array.dtype}, but Stan reads only numbers.')
    return array.astype(np.float64)
