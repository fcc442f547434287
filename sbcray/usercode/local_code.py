"""The user's own code, as opposed to installed libraries.

It is edited between runs, so fingerprints read it in full, and other nodes may lack it, so it
travels to the workers by value. A worker imports this module before it has limited its threads,
so it must not load NumPy.
"""

import importlib.util
import linecache
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from sbcray.usercode.bytecode import Import, reads

_PACKAGE = Path(__file__).parents[1]
# In a checkout, the backends sit beside the package.
_OUR_FOLDERS = f"{_PACKAGE}{os.sep}", f"{_PACKAGE.parent / 'backends'}{os.sep}"


def is_local(module: ModuleType | str | None) -> bool:
    """True for scripts, notebooks and modules outside the installed libraries."""
    if not isinstance(module, ModuleType):
        if module not in sys.modules:  # made by exec or runpy, unless a library claims it
            top = str(module).partition(".")[0]
            return top not in sys.modules or is_local(top)
        module = sys.modules[module]
    attributes = vars(module)  # not getattr, which wakes lazy modules
    name = attributes.get("__name__", "")
    if name == "__main__":
        return True
    file = attributes.get("__file__") or next(iter(attributes.get("__path__") or ()), None)
    return isinstance(file, str) and not is_ours(name) and _is_local_file(file)


def is_ours(module: str | None) -> bool:
    return str(module).partition(".")[0] == "sbcray"


@cache
def _is_local_file(file: str) -> bool:
    if not (file.endswith(".py") or os.path.isdir(file)):
        return False
    # Folder by folder: resolving thousands of files would take a tenth of a second.
    return not is_installed(
        os.path.dirname(os.path.realpath(file) if os.path.islink(file) else file)
    )


@cache
def is_installed(folder: str) -> bool:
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


def local_folders() -> list[str]:
    """Where the user's modules are imported from."""
    folders = [os.path.abspath(folder) for folder in sys.path]
    return [folder for folder in folders if not is_installed(folder)]


@cache
def _library_folders() -> list[Path]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages()]
    return [Path(folder).resolve() for folder in folders]


def places_of(top: str) -> list[str]:
    """The file and folders of a top-level module, which is not imported to find them."""
    if top in sys.modules:
        attributes = getattr(sys.modules[top], "__dict__", {})
        places = [attributes.get("__file__"), *(attributes.get("__path__") or ())]
    elif spec := importlib.util.find_spec(top):
        file = spec.origin if spec.has_location else None
        places = [file, *(spec.submodule_search_locations or ())]
    else:
        places = []
    return [place for place in places if isinstance(place, str)]


def is_local_name(name: str) -> bool:
    """Whether the module of that name is the user's, though it may not be imported yet."""
    top = name.partition(".")[0]
    return top == "__main__" or (not is_ours(top) and any(map(_is_local_file, places_of(top))))


def imports_inside(function: FunctionType) -> Iterator[tuple[str, Import, bool]]:
    """Each import in a function's body: the module's full name, and whether it is the user's.

    The user's modules are imported now. Libraries are left unimported.
    """
    package = function.__globals__.get("__package__")
    for statement in reads(function.__code__).imports:
        try:
            name = importlib.util.resolve_name(statement.module, package)
            local = is_local_name(name)
            if local:
                __import__(name, fromlist=statement.members)
        except ImportError:  # the function may expect that, or never get there
            continue
        yield name, statement, local


def imported_inside(function: FunctionType) -> Iterator[ModuleType]:
    """The user's modules that a function's body imports, and the packages that hold them."""
    for name, _, local in imports_inside(function):
        while local and name:
            yield sys.modules[name]
            name = name.rpartition(".")[0]


def source_among(frames: Iterable[Any], otherwise: str) -> tuple[str | None, int | None, str]:
    """The file, line and code of a stack's innermost frame that is in the user's own code."""
    for file, line, *_ in reversed(list(frames)):
        if not (is_installed(os.path.dirname(file)) or file.startswith((*_OUR_FOLDERS, "<frozen"))):
            return file, line, linecache.getline(file, line).strip() or otherwise
    return None, None, otherwise
