"""What functions, classes and modules are made of, as far as their behaviour goes.

Names that are only labels are given as bytes, since text may be taken for the name of a module.
"""

import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from sbcray.usercode.bytecode import Attributes, reads
from sbcray.usercode.local_code import imports_inside, is_local, is_local_name, is_ours, places_of

Parts = tuple[Any, ...]

BOOKKEEPING = {
    "__annotate__", "__annotate_func__", "__annotations__", "__annotations_cache__",
    "__builtins__", "__cached__", "__dataclass_fields__", "__dict__", "__doc__", "__file__",
    "__firstlineno__", "__loader__", "__module__", "__name__", "__package__", "__path__",
    "__qualname__", "__slotnames__", "__spec__", "__static_attributes__", "__type_params__",
    "__warningregistry__", "__weakref__", "_abc_impl",
    # Pydantic compiles these from a class's fields, and they hold addresses in memory.
    "__pydantic_core_schema__", "__pydantic_parent_namespace__", "__pydantic_serializer__",
    "__pydantic_validator__",
}  # fmt: skip
_IMPORTING = {"__import__", "import_module", "modules", "resolve_name", "run_module"}
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


@dataclass(frozen=True)
class Library:
    """An installed module, which counts by its version."""

    module: str


@dataclass(frozen=True)
class Member:
    """A name in one of the user's modules, as `pkgutil.resolve_name` reads it, and its value."""

    name: str
    value: Any


@dataclass(frozen=True)
class Lookup:
    """Code that reads `namespace` by names that are only known when it runs."""

    namespace: Mapping[str, Any]


@dataclass(frozen=True)
class Importer:
    """Code that imports modules by names that are only known when it runs."""


@dataclass(frozen=True)
class Named:
    """A top-level module that an `Importer` may import."""

    top: str


@dataclass(frozen=True)
class Home:
    """The globals of a module of the user's. Paths near its file count from its folder."""

    namespace: Mapping[str, Any]


def function_parts(function: FunctionType) -> Parts:
    home = function.__globals__.get("__name__")  # functools.wraps may have replaced `__module__`
    code = function.__code__
    cells = dict(zip(code.co_freevars, map(_contents, function.__closure__ or ()), strict=True))
    attributes = without_bookkeeping(vars(function))
    held = function.__defaults__, function.__kwdefaults__, attributes
    if is_ours(home):
        return code.co_name.encode(), *cells.values()
    if not is_local(home):  # a library's closure or decorator, around the user's values
        return Library(str(home)), code.co_qualname.encode(), held, *cells.values()

    read = reads(code)
    parts: list[Any] = [Home(function.__globals__), code, held]
    for name, uses in read.globals.items():
        parts.append(_used(function.__globals__.get(name), uses))
    for name, value in cells.items():
        parts.append(_used(value, read.variables.get(name)))
    return *parts, *_imported(function), *_lookups(function)


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


def _used(value: Any, uses: set[Attributes] | None) -> Any:
    """A value; or of a module that is only ever followed by a dot, the members that are named."""
    if not (isinstance(value, ModuleType) and is_local(value) and uses):
        return value
    return tuple(_followed(value, attributes) for attributes in sorted(uses))


def _followed(value: Any, attributes: Attributes) -> Any:
    if not (isinstance(value, ModuleType) and is_local(value) and attributes):
        return value
    name, members = attributes[0], vars(value)
    if name not in members:
        return value
    found = _followed(members[name], attributes[1:])
    if isinstance(members[name], ModuleType):
        return found
    return Home(members), Member(f"{value.__name__}:{name}", found)


def _imported(function: FunctionType) -> Iterator[Any]:
    read = reads(function.__code__)
    for name, statement, local in imports_inside(function):
        if not local:
            yield Library(name)
        elif statement.members:
            for member, variable in zip(statement.members, statement.variables, strict=False):
                uses = read.variables.get(variable) or {()}
                yield _used(sys.modules[name], {(member, *attributes) for attributes in uses})
        else:
            bound = name if statement.is_aliased else name.partition(".")[0]
            yield _used(sys.modules[bound], read.variables.get(statement.variables[0]))


def _lookups(function: FunctionType) -> Iterator[Lookup | Importer]:
    names = reads(function.__code__).names
    if names & _IMPORTING:
        yield Importer()
    if "globals" in names:
        yield Lookup(function.__globals__)
    if names & {"environ", "getenv"}:
        yield Lookup(os.environ)


def class_parts(cls: type) -> Parts:
    if is_ours(cls.__module__):
        return (cls.__name__.encode(),)
    if is_native(cls):
        return Library(str(cls.__module__)), cls.__qualname__.encode()
    members = without_bookkeeping(vars(cls))
    return cls.__name__.encode(), cls.__bases__, *sorted(members.items())


def is_native(cls: type) -> bool:
    """Whether a class is compiled, so that its objects may hold more than their attributes."""
    flags = cls.__flags__
    compiled_new = isinstance(vars(cls).get("__new__"), BuiltinFunctionType)
    return compiled_new or not flags & _HEAP_TYPE or bool(flags & _IMMUTABLE_TYPE)


def module_parts(module: ModuleType) -> Parts:
    """A module that is held as a value, so that any member may be read."""
    members = vars(module)
    name = members.get("__name__", "")
    if name == "__main__":  # it holds the study and its results too
        return (Lookup(members),)
    made_by_hand = not (members.get("__spec__") or members.get("__file__") or "." in name)
    if not (is_local(module) or made_by_hand):
        return Library(name), b"" if is_ours(name) else name.encode()
    members_in_order = sorted(without_bookkeeping(members).items())
    return Home(members), Member(name, tuple(members_in_order))


def named_parts(top: str) -> Parts:
    """A module and its submodules, from memory where they are imported and else from source.

    None is imported here: the name may be a coincidence, and the module a script.
    """
    if top == "__main__":
        return (sys.modules[top],)
    if not is_local_name(top):
        return (Library(top),)
    loaded = [name for name in sorted(sys.modules) if name.partition(".")[0] == top]
    parts: list[Any] = [sys.modules[name] for name in loaded]
    in_memory = {getattr(module, "__file__", None) for module in parts}
    for file in _source_files(top):
        if str(file) not in in_memory:
            parts.append(_source_parts(file))
    return tuple(parts)


def _source_files(top: str) -> list[Path]:
    places = [Path(place) for place in places_of(top)]
    files = {place for place in places if place.is_file()}
    for place in places:
        files.update(place.rglob("*.py"))
    return sorted(files)


def _source_parts(file: Path) -> Parts:
    with suppress(SyntaxError, ValueError):
        code = compile(file.read_bytes(), file.name, "exec", dont_inherit=True)
        tops = {statement.module.partition(".")[0] for statement in reads(code).imports}
        return file.name.encode(), code, *(Named(top) for top in sorted(tops) if top)
    return (file.name.encode(),)


def library_name(obj: Any) -> Parts | None:
    """The name under which a library offers this very function or class, if one does."""
    module, name = _claimed_name(obj)
    if not (isinstance(module, str) and isinstance(name, str)):
        return None
    if is_local(module) or is_ours(module):
        return None
    if isinstance(obj, FunctionType) and is_local(obj.__globals__.get("__name__")):
        return None  # the user's wrapper, patched into the library
    awaits_import = isinstance(obj, type) and module not in sys.modules
    if not (awaits_import or lookup(module, name) is obj):
        return None
    importer = (Importer(),) if obj is importlib.import_module else ()
    return Library(module), f"{module}.{name}".encode(), *importer


def _claimed_name(obj: Any) -> tuple[Any, Any]:
    if isinstance(obj, FunctionType | type):
        return obj.__module__, obj.__qualname__
    attributes = attribute(obj, "__dict__", {})  # not its class's
    return attributes.get("__module__"), attributes.get("__qualname__")


def lookup(module: str, qualified_name: str) -> Any:
    """What an imported module holds under that name. Unlike getattr, this runs no code."""
    found: Any = sys.modules.get(module)
    for name in qualified_name.split("."):
        found = attribute(found, "__dict__", {}).get(name)
    return found


def attribute(obj: Any, name: str, default: Any = None) -> Any:
    """As getattr, without the object's ``__getattr__``, which may raise or make up anything."""
    kind: Any = type(obj)
    try:
        return kind.__getattribute__(obj, name)
    except AttributeError:
        return default


def without_bookkeeping(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name not in BOOKKEEPING}
