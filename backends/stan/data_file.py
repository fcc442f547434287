"""Reading Stan's data files: JSON, or the dump format of R."""

import json
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from sbcray.backends.stan import r_dump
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
        items = _unique(r_dump.assignments(text)) if is_dump else _json(text)
        numbers = r_dump.value_of if is_dump else _numbers
        return {name: numbers(name, value) for name, value in items.items() if name in wanted}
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
