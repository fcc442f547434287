"""What compiled code does, reads and imports."""

import dis
import inspect
import itertools
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Any

from sbcray.usercode.instructions import Step, steps_of, without_layout

Attributes = tuple[str, ...]
"""What follows a name: ``("b", "c")`` in ``a.b.c``, and nothing where ``a`` is used as a value."""

_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
_LOCAL_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_IMPORT_STEPS = ("IMPORT_FROM", "STORE_", "SWAP", "POP_TOP")
_LABELS = ("__doc__", "__firstlineno__", "__static_attributes__")


@dataclass(frozen=True)
class Import:
    """One import statement.

    Attributes:
        module: With its leading dots, if it is relative.
        members: The names after ``from module import``.
        variables: Those that it assigns: one for each member, or one for the module.
        is_aliased: In ``import a.b as c``, the variable is ``a.b`` and not ``a``.
    """

    module: str
    members: tuple[str, ...]
    variables: tuple[str, ...]
    is_aliased: bool


@dataclass(frozen=True)
class Reads:
    """All that a piece of code takes from outside, with the code that is nested in it."""

    globals: dict[str, set[Attributes]]
    variables: dict[str, set[Attributes]]
    imports: list[Import]
    names: set[str]


@lru_cache(maxsize=4096)
def essence(code: CodeType) -> tuple[bytes, tuple[Any, ...]]:
    """The instructions and the constants that they load, with no docstring, file or line number."""
    # Stored fits are keyed by the code of older Pythons as it is, padding and all.
    is_old = sys.version_info < (3, 13)
    steps, handlers = (steps_of(code), code.co_exceptiontable) if is_old else without_layout(code)
    operations, constants = list[tuple[str, int | None]](), []
    for step, following in itertools.zip_longest(steps, steps[1:]):
        if _loads_label(step, following):
            continue
        if step.arg is None or step.opcode not in dis.hasconst:
            operations.append((step.opname, step.arg))
        else:
            operations.append((step.opname, None))  # a docstring would shift the constant's index
            constants.append(code.co_consts[step.arg])
    starred = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    signature = code.co_argcount, code.co_kwonlyargcount, starred, code.co_varnames
    described = operations, code.co_names, handlers, signature
    return repr(described).encode(), tuple(constants)


def _loads_label(step: Step, following: Step | None) -> bool:
    """Whether it is a constant that only describes a class or a module, such as its line."""
    if not (following and following.opname == "STORE_NAME" and following.argval in _LABELS):
        return False
    return step.opname in ("LOAD_CONST", "LOAD_SMALL_INT")


@lru_cache(maxsize=4096)
def reads(code: CodeType) -> Reads:
    found = Reads(defaultdict(set), defaultdict(set), [], set())
    for nested in _nested_code(code):
        found.names.update(nested.co_names)
        steps = steps_of(nested)
        for index, step in enumerate(steps):
            if step.opname in _GLOBAL_LOADS:
                found.globals[step.argval].add(_attributes(steps, index))
            elif step.opname.startswith(_LOCAL_LOADS):
                found.variables[step.argval].add(_attributes(steps, index))
            elif step.opname == "IMPORT_NAME":
                found.imports.append(_import(steps, index))
    return found


def makes_sets(code: CodeType) -> bool:
    steps = steps_of(code)
    return any(step.opname == "BUILD_SET" or step.argval in ("set", "frozenset") for step in steps)


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)


def _attributes(steps: list[Step], index: int) -> Attributes:
    end = index + 1
    while steps[end].opname in _ATTRIBUTE_LOADS:
        end += 1
    return tuple(step.argval for step in steps[index + 1 : end])


def _import(steps: list[Step], index: int) -> Import:
    level, members, module = (step.argval for step in steps[index - 2 : index + 1])
    rest = list(
        itertools.takewhile(lambda step: step.opname.startswith(_IMPORT_STEPS), steps[index + 1 :])
    )
    variables = tuple(step.argval for step in rest if step.opname.startswith("STORE_"))
    is_aliased = not members and rest[0].opname == "IMPORT_FROM"
    return Import("." * level + module, members or (), variables, is_aliased)
