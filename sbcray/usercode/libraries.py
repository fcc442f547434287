"""What is installed, learned from its metadata so that nothing need be imported."""

import importlib.metadata
import re
import sys
from collections.abc import Iterable, Mapping
from functools import cache


@cache
def version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def versions(distributions: Iterable[str]) -> dict[str, str]:
    return {name: version(name) or "none" for name in distributions}


def distributions_of(module: str) -> list[str]:
    """What installed a module, such as scikit-learn for ``sklearn.svm``."""
    top = module.partition(".")[0]
    if not top or top in sys.stdlib_module_names:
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
