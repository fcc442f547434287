"""The private parts of PyMC, PyTensor and Numba that sbcray uses, each with its reason.

Each has a test in ``tests/backends/pymc/test_internals.py``, which fails if the library moves it.
"""

import copyreg
import importlib
import sys
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any
from unittest import mock

Rules = dict[type, dict[str, Any]]
"""For each kind of custom distribution, its functions by their purpose."""


def custom_rules(kinds: list[type]) -> Rules:
    """``pm.CustomDist`` keeps its density in private registries, which a pickled model lacks."""
    registries = _registries()
    return {
        kind: {purpose: registry.dispatch(kind) for purpose, registry in registries.items()}
        for kind in kinds
    }


def register_rules(rules: Rules) -> None:
    for kind, by_purpose in rules.items():
        for purpose, registry in _registries().items():
            registry.register(kind, by_purpose[purpose])


def _registries() -> dict[str, Any]:
    from pymc.distributions.distribution import _support_point
    from pymc.distributions.shape_utils import _change_dist_size
    from pymc.logprob.abstract import _logcdf, _logprob

    return {"logp": _logprob, "logcdf": _logcdf, "start": _support_point, "size": _change_dist_size}


def wrapped_functions_by_value() -> AbstractContextManager[object]:
    """An Op from ``wrap_py`` pickles as a name, which a worker lacks or reads from disk."""
    from pytensor.compile.ops import FromFunctionOp

    def by_value(op: Any) -> tuple[Any, ...]:
        return object.__new__, (type(op),), vars(op)

    return mock.patch.dict(copyreg.dispatch_table, {FromFunctionOp: by_value})


def default_transform(variable: Any) -> Any:
    """PyMC's only record of a distribution's support. A model keeps just the transform in use."""
    from pymc.distributions.transforms import _default_transform

    return _default_transform(variable.owner.op, variable)


def start_smc(kernel: Any, population: dict[str, Any], rng: Any) -> None:
    """The kernel's public `initialize` links its compiled functions again, for every chain."""
    kernel.start, kernel.rng = population, rng
    kernel._initialize_kernel()
    kernel.setup_kernel()


def plain_shape_errors() -> AbstractContextManager[object]:
    """Numba spends a sixth of a cold compile on the wording of an error that nutpie never shows."""
    from numba.extending import register_jitable

    def refuse(given: Any, wanted: Any) -> None:
        raise ValueError("An array was assigned to a slice of another shape.")

    refuse.__module__ = "builtins"  # Numba's disk cache imports the module when it is read
    target = "numba.np.arrayobj.raise_with_shape_context"
    return mock.patch(target, register_jitable(refuse), create=True)


def import_nutpie() -> Any:
    """nutpie spends a second importing ArviZ, which only converts traces. sbcray takes them raw."""

    def withdraw() -> None:
        if sys.modules.get("arviz") is on_demand:
            del sys.modules["arviz"]

    def of_arviz(name: str) -> Any:
        if name.startswith("__"):  # Python's own look at a module
            raise AttributeError(name)
        withdraw()
        return getattr(importlib.import_module("arviz"), name)

    on_demand = ModuleType("arviz")
    vars(on_demand)["__getattr__"] = of_arviz
    sys.modules.setdefault("arviz", on_demand)
    try:
        return importlib.import_module("nutpie")
    finally:
        withdraw()
