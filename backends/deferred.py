"""Naming a modelling library at the top of a file, without loading it."""

import importlib
from typing import Any


class Deferred:
    """A module that is imported on first use, since it takes seconds and may not be installed."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # `pickle` and `inspect` look for such names on any object
            raise AttributeError(name)
        return getattr(importlib.import_module(self._module), name)
