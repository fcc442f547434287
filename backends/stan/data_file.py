"""Reading Stan's data files: JSON, or the dump format of R."""

import ast
import json
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from sbcray.errors import SBCError, quoted
from sbcray.values import Values

_NOT_FINITE = {sign + word for sign in ("", "+", "-") for word in ("inf", "infinity", "nan")}
_R_ENDINGS = ".r", ".rdump", ".dump"


def read_data(file: str | os.PathLike[str], wanted: Collection[str]) -> Values:
    """The items that are `wanted`. The others may be of any kind, such as labels."""
    path = Path(file).expanduser()
    is_dump = path.suffix.lower() in _R_ENDINGS
    try:
        text = path.read_text("utf-8-sig")
        items = _dumped(text) if is_dump else _json(text)
        return {name: _numbers(name, value) for name, value in items.items() if name in wanted}
    except OSError as error:
        raise SBCError(f"The data file {path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        form = "R's dump format" if is_dump else "JSON"
        raise SBCError(f"{path} is not Stan data as {form} in UTF-8: {error}.") from None


def _unique(pairs: list[tuple[str, Any]]) -> Values:
    if len(items := dict(pairs)) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"it gives {quoted(n for n in items if names.count(n) > 1)} twice")
    return items


def _json(text: str) -> Values:
    # CmdStan takes a bare Inf, which Python's JSON spells in full.
    text = re.sub(r'("(?:[^"\\]|\\.)*")|\bInf\b', lambda m: m[1] or "Infinity", text)
    items = json.loads(text, object_pairs_hook=_unique)
    if not isinstance(items, dict):
        raise ValueError("it must hold one object of names and values")
    return items


def _numbers(name: str, value: Any) -> Any:
    """CmdStan spells infinity and NaN with or without quotes."""
    if isinstance(value, list):
        return [_numbers(name, element) for element in value]
    if isinstance(value, str) and value.lower() in _NOT_FINITE:
        return float(value)
    if value is None or isinstance(value, str | dict):
        raise ValueError(f'"{name}" holds {json.dumps(value):.40}, where Stan needs a number')
    return value


def _dumped(text: str) -> Values:
    text = re.sub(r"#.*", "", text)
    before, *parts = re.split(r"""["'`]?([A-Za-z.][\w.]*)["'`]?\s*<-""", text)
    if before.strip() or not parts:
        raise ValueError("it must hold assignments such as `N <- 10`")
    names, values = parts[::2], parts[1::2]
    return _unique([(name, _r_value(name, code)) for name, code in zip(names, values, strict=True)])


def _r_value(name: str, code: str) -> Any:
    """Python's parser reads it, once R's own spellings are changed. Nothing is run."""
    code = re.sub(r"(?<=[\d.])L\b", "", code).replace(".Dim", "dim")
    code = re.sub(r"(-?\d+)\s*:\s*(-?\d+)", r"seq(\1, \2)", code).strip().rstrip(";")
    try:
        return _evaluated(ast.parse(f"({code})", mode="eval").body)
    except (SyntaxError, ValueError, TypeError):
        return " ".join(code.split())  # an error only if it is wanted


def _evaluated(node: ast.expr) -> Any:
    match node:
        case ast.Constant(int() | float() as value):
            return value
        case ast.Name("TRUE" | "FALSE" as word):
            return int(word == "TRUE")
        case ast.Name(word):
            return float(word)
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluated(operand)
        case ast.Call(ast.Name("c"), items):
            return np.hstack([np.empty(0, int), *map(_evaluated, items)])
        case ast.Call(ast.Name("integer" | "double" | "numeric"), [length]):
            return np.zeros(_evaluated(length))
        case ast.Call(ast.Name("seq"), [start, end]):
            first, last = _evaluated(start), _evaluated(end)
            return np.linspace(first, last, abs(last - first) + 1, dtype=int)
        case ast.Call(ast.Name("structure"), [values], [ast.keyword("dim", shape), *_]):
            sizes = np.atleast_1d(_evaluated(shape)).astype(int)
            return np.reshape(_evaluated(values), sizes, order="F")
    raise ValueError
