"""What is installed, learned from its metadata so that nothing need be imported."""

import hashlib
import importlib.metadata
import os
import re
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from sbcray.usercode.local_code import is_installed, is_ours, places_of


def version(distribution: str) -> str | None:
    """An upgrade on disk does not change a library that this process has imported."""
    return _first_version(distribution) if distribution in sys.modules else _on_disk(distribution)


def _on_disk(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


_first_version = cache(_on_disk)


def versions(distributions: Iterable[str]) -> dict[str, str]:
    return {name: version(name) or "none" for name in distributions}


def release(module: str) -> str:
    """Text that changes when a module is upgraded, or when the user compiles it again."""
    top = module.partition(".")[0]
    if is_ours(top):
        return ""
    installed = versions(distributions_of(top))
    # They differ if it was upgraded between its import and the first look at its metadata.
    running = getattr(sys.modules.get(top), "__dict__", {}).get("__version__")
    is_other = installed and isinstance(running, str) and running not in installed.values()
    return repr((top, installed, running if is_other else None, _own_build(module)))


def _own_build(module: str) -> str | None:
    """A hash of a compiled module that lies outside the installed libraries."""
    for place in places_of(module) if module in sys.modules or module.isidentifier() else ():
        if place.endswith(tuple(EXTENSION_SUFFIXES)) and not is_installed(os.path.dirname(place)):
            return hashlib.sha256(Path(place).read_bytes()).hexdigest()
    return None


def distributions_of(module: str) -> list[str]:
    """What installed a module, such as scikit-learn for ``sklearn.svm``."""
    top = module.partition(".")[0]
    if not top or top in sys.stdlib_module_names or is_ours(top) or not places_of(top):
        return []
    if version(top):
        return [top]
    return sorted(set(_distributions_by_module().get(top, ())))


@cache
def _distributions_by_module() -> Mapping[str, list[str]]:
    """Reads every distribution, so it is the last resort."""
    return importlib.metadata.packages_distributions()


def with_requirements(distributions: Iterable[str]) -> set[str]:
    """These, and all that they cannot be installed without, in lower case."""
    found: set[str] = set()
    waiting = list(distributions)
    while waiting:
        name = waiting.pop().lower()
        if name not in found:
            found.add(name)
            waiting += _requirements(name)
    return found


@cache
def _requirements(distribution: str) -> list[str]:
    lines = importlib.metadata.requires(distribution) if version(distribution) else None
    return [re.split(r"[^\w.-]", line)[0] for line in lines or () if "extra ==" not in line]
