"""Reading what R's ``dump`` writes. Nothing in it is run."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from lark import Lark, Token, Tree, UnexpectedInput

_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`"""
_LOGICAL = {"TRUE": 1, "FALSE": 0}

# A flat vector is one token, since a tree of millions of numbers would take gigabytes.
_GRAMMAR = rf"""
    ?value: VECTOR | NUMBER | NAME | QUOTED | range | call
    range: NUMBER ":" NUMBER
    call: NAME "(" (_argument ("," _argument)*)? ")"
    _argument: value | named
    named: (NAME | QUOTED) "=" value

    VECTOR.2: /c\((?!\s*\))[^()"':`]*(`[^`]*`[^()"':`]*)*\)/
    NUMBER.1: /[-+]?(\.?\d[\d.]*(e[-+]?\d+)?L?|inf(inity)?\b)/i
    NAME: /[A-Za-z.][\w.]*/
    QUOTED: /{_QUOTED}/
    %ignore /\s+/
"""


def assignments(text: str) -> list[tuple[str, str]]:
    """Each name, with the code of its value."""
    text = re.sub(f"{_QUOTED}|#.*", lambda found: "" if found[0][0] == "#" else found[0], text)
    targets = list(_targets(text))
    if not targets or text[: targets[0].start()].strip():
        raise ValueError("it must hold assignments such as `N <- 10`")
    ends = [following.start() for _, following in pairwise(targets)] + [len(text)]
    return [
        (target[1].strip("\"'`"), text[target.end() : end])
        for target, end in zip(targets, ends, strict=True)
    ]


def _targets(text: str) -> Iterator[re.Match[str]]:
    """Each ``name <-`` that is outside all quotes and brackets."""
    target = re.compile(rf"(?<![^\s;])({_QUOTED}|[\w.]+)\s*<-\Z")
    depth = previous = 0
    for mark in re.finditer(rf"{_QUOTED}|\(|\)|{{|}}|<-", text):
        depth += (mark[0] in "({") - (mark[0] in ")}")
        if mark[0] == "<-" and not depth:
            if not (found := target.search(text, previous, mark.end())):
                line = text.count("\n", 0, mark.start()) + 1
                raise ValueError(f"line {line} assigns to something that is not a name")
            yield found
        if mark[0] in (")", "<-"):  # no name reaches back past these
            previous = mark.end()
    if depth:
        raise ValueError("its brackets do not match")


def value_of(name: str, code: str) -> Any:
    """A number or an array. Names and other attributes are dropped, so a factor gives its codes."""
    code = code.strip().removesuffix(";")
    try:
        return _evaluated(_parser().parse(code))
    except UnexpectedInput as error:
        rest = " ".join(code[error.pos_in_stream :][:30].split())
        raise ValueError(f'"{name}" holds code that cannot be read, at `{rest}`') from None
    except ValueError as error:
        raise ValueError(f'"{name}" holds {error}') from None


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, start="value", parser="lalr")


def _evaluated(node: Any) -> Any:
    match node:
        case Token("VECTOR", text):
            return np.array(list(_elements(text)))
        case Token(_, text):
            return _number(text)
        case Tree("range", [first, last]) | Tree(
            "call", ["seq", Token() as first, Token() as last]
        ):
            start, end = _whole(first).item(), _whole(last).item()
            step = 1 if start <= end else -1
            return np.arange(start, end + step, step)
        case Tree("call", ["c", *items]):
            return np.hstack([np.empty(0, int), *(_evaluated(_unnamed(item)) for item in items)])
        case Tree("call", ["integer" | "double" | "numeric" | "logical", "0"]):
            return np.zeros(0)
        case Tree("call", ["as.integer", values]):
            return _whole(values)
        case Tree("call", ["structure", values, *attributes]):
            return _shaped(_evaluated(values), attributes)
        case Tree("call", [function, *_]):
            raise ValueError(f"a call of {function}(), where Stan needs the numbers written out")
    raise ValueError(f"the argument `{node.children[0]} =`, where Stan needs numbers")


def _unnamed(node: Any) -> Any:
    return node.children[1] if isinstance(node, Tree) and node.data == "named" else node


def _shaped(values: Any, attributes: list[Any]) -> Any:
    """R fills an array by columns."""
    for attribute in attributes:
        if attribute is _unnamed(attribute):
            raise ValueError("a structure with an attribute that has no name")
        if attribute.children[0].strip("\"'`") in ("dim", ".Dim"):
            shape = _whole(attribute.children[1]).ravel().tolist()
            if np.prod(shape) != np.size(values):
                raise ValueError(f"{np.size(values)} numbers, but has the dimensions {shape}")
            values = np.reshape(values, shape, order="F")
    return values


def _whole(node: Any) -> Any:
    values = np.asarray(_evaluated(node))
    if not (np.isfinite(values) & (values == values.round())).all():
        raise ValueError(f"{values}, where a whole number is needed")
    return values.astype(int)


def _elements(vector: str) -> Iterator[float]:
    if "=" in vector:
        vector = re.sub(r"(?<=[(,])\s*(`[^`]*`|[\w.]+)\s*=", "", vector)
    for position, element in enumerate(re.compile(r"([^,]*)[,)]").finditer(vector, 2), 1):
        try:
            yield _number(element[1].strip())
        except ValueError as error:
            raise ValueError(f"{error} (element {position})") from None


def _number(word: str) -> float:
    digits = word.removesuffix("L")
    try:
        return int(digits) if digits.lstrip("+-").isdigit() else float(digits)
    except ValueError:
        if word in _LOGICAL:
            return _LOGICAL[word]
        raise ValueError(f"{word[:40] or 'nothing'}, where Stan needs a number") from None
