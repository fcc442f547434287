"""The user's own code, as opposed to installed libraries.

It is edited between runs, so fingerprints read it in full, and other nodes may lack it, so it
travels to the workers by value.
"""

import dis
import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType


def is_local(module: ModuleType | str | None) -> bool:
    """True for scripts, notebooks and modules outside the installed libraries."""
    if not isinstance(module, ModuleType):
        if module not in sys.modules:  # made by exec or runpy
            return True
        module = sys.modules[module]
    attributes = vars(module)  # not getattr, which wakes lazy modules
    name = attributes.get("__name__", "")
    if name == "__main__":
        return True
    file = attributes.get("__file__") or next(iter(attributes.get("__path__") or ()), None)
    return isinstance(file, str) and name.partition(".")[0] != "sbcray" and _is_local_file(file)


@cache
def _is_local_file(file: str) -> bool:
    if not (file.endswith(".py") or os.path.isdir(file)):
        return False
    # Folder by folder: resolving thousands of files would take a tenth of a second.
    return not _is_installed(
        os.path.dirname(os.path.realpath(file) if os.path.islink(file) else file)
    )


@cache
def _is_installed(folder: str) -> bool:
    path = Path(folder).resolve()
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or any(
        path.is_relative_to(library) for library in _library_folders()
    )


def local_modules() -> list[ModuleType]:
    """The imported modules that are the user's own."""
    return [
        module
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType and vars(module).get("__name__") == name and is_local(module)
    ]


@cache
def _library_folders() -> list[Path]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages()]
    return [Path(folder).resolve() for folder in folders]


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def imported_inside(function: FunctionType) -> Iterator[ModuleType]:
    """The user's modules that a function's body imports. Libraries are left unimported."""
    package = function.__globals__.get("__package__")
    for code in nested_code(function.__code__):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname != "IMPORT_NAME":
                continue
            with suppress(ImportError):  # the function may expect that, or never get there
                name = importlib.util.resolve_name("." * level.argval + step.argval, package)
                if _is_local_name(name.partition(".")[0]):
                    __import__(name, fromlist=members.argval or ())
                    parts = name.split(".")
                    yield from (sys.modules[".".join(parts[: i + 1])] for i in range(len(parts)))


def _is_local_name(top: str) -> bool:
    if top in sys.modules:
        return is_local(top)
    spec = importlib.util.find_spec(top)
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return any(place and _is_local_file(place) for place in places)
