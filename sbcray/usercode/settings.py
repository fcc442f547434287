"""Libraries' process-wide settings, which change what code computes and which no pickle carries."""

import importlib
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from sbcray.usercode.libraries import with_requirements

Settings = dict[str, dict[str, Any]]
"""For each library, values by name."""


@dataclass(frozen=True)
class _Config:
    """A library's ``config`` object.

    Attributes:
        defaults: The settings that bear on results. Those that describe a machine are left out.
        environment: The variables that it reads them from when it is imported.
    """

    defaults: dict[str, Any]
    environment: list[str]
    update: Callable[[Any, str, Any], None]


_JAX_DEFAULTS = {
    "jax_enable_x64": False,
    "jax_default_matmul_precision": None,
    "jax_default_prng_impl": "threefry2x32",
    "jax_threefry_partitionable": True,
    "jax_random_seed_offset": 0,
    "jax_numpy_dtype_promotion": "standard",
    "jax_numpy_rank_promotion": "allow",
    "jax_debug_nans": False,
    "jax_debug_infs": False,
}
_CONFIGS = {
    "jax": _Config(
        _JAX_DEFAULTS,
        [name.upper() for name in _JAX_DEFAULTS],
        lambda config, name, value: config.update(name, value),
    ),
    "pytensor": _Config(
        {"floatX": "float64", "cast_policy": "custom", "mode": "Mode"}, ["PYTENSOR_FLAGS"], setattr
    ),
}


def current(distributions: Iterable[str]) -> Settings:
    """The settings that bear on these distributions, of the libraries that are imported."""
    loaded = [library for library in _CONFIGS if _is_loaded(library)]
    return {library: _values(library) for library in _bearing_on(distributions, loaded)}


def changed(distributions: Iterable[str] = tuple(_CONFIGS)) -> Settings:
    """The settings that bear on these distributions, and are not at their defaults."""
    changes = {library: _changes(library) for library in _CONFIGS}
    altered = [library for library in changes if changes[library]]
    return {library: changes[library] for library in _bearing_on(distributions, altered)}


def adopt(settings: Settings) -> None:
    """Take over another process's `current` settings."""
    for library, values in settings.items():
        config = importlib.import_module(library).config
        for name, value in values.items():
            if getattr(config, name) != value:
                _CONFIGS[library].update(config, name, value)


def _bearing_on(distributions: Iterable[str], libraries: list[str]) -> list[str]:
    if not libraries:  # as in most studies, which then read no metadata
        return []
    needed = with_requirements(distributions)
    return [library for library in libraries if library in needed]


def _is_loaded(library: str) -> bool:
    """nutpie leaves a lazy JAX among the modules, which a look at its settings would import."""
    return type(sys.modules.get(library)) is ModuleType


def _values(library: str) -> dict[str, Any]:
    config = sys.modules[library].config
    names = _CONFIGS[library].defaults
    return {name: getattr(config, name) for name in names if hasattr(config, name)}


def _changes(library: str) -> dict[str, Any]:
    config = _CONFIGS[library]
    if not _is_loaded(library):
        return {name: os.environ[name] for name in config.environment if name in os.environ}
    values = _values(library)
    return {name: value for name, value in values.items() if value != config.defaults[name]}
