"""Naming the variable at fault when a PyMC model's density or gradient fails.

These build a function for each variable, so they are called only once something has gone wrong.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from sbcray.backends.pymc.graph import uncompiled, uncompiled_density
from sbcray.errors import headline
from sbcray.values import Array


def in_density(model: Any, point: Mapping[str, Array]) -> str:
    """Such as ``the log density of "y" is -inf``. The first is named, since the rest may follow."""
    for variable in model.free_RVs:
        if not np.isfinite(point[model.rvs_to_values[variable].name]).all():
            return f'"{variable.name}" is outside the range of its transform'
    for variable in (*model.basic_RVs, *model.potentials):
        fault = _fault(partial(model.logp, [variable]), model, point)
        if fault:
            return f'the log density of "{variable.name}" {fault}'
    return "the log density cannot be evaluated, though each of its terms can"


def in_gradient(model: Any, point: Mapping[str, Array]) -> str | None:
    for variable in model.free_RVs:
        fault = _fault(partial(model.dlogp, [variable]), model, point)
        if fault:
            return f'the gradient for "{variable.name}" {fault}'
    return None


def _fault(build: Callable[[], Any], model: Any, point: Mapping[str, Array]) -> str | None:
    try:
        with uncompiled(), np.errstate(all="ignore"):
            evaluate = uncompiled_density(model, build())
            values = np.ravel(evaluate(*(point[value.name] for value in model.value_vars)))
    except Exception as error:
        return f"raised {headline(error).splitlines()[0].rstrip('. ')}"
    odd = values[~np.isfinite(values)]
    return f"is {odd[0]}" if odd.size else None
