"""What a PyMC model computes, without the ids, addresses and caches that differ between runs."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from sbcray.backends.pymc.graph import uncompiled
from sbcray.backends.pymc.library import pytensor, traversal
from sbcray.usercode.local_code import is_local


def described(model: Any) -> list[Any]:
    """Values for `fingerprint`. The user's functions are among them, wherever an Op holds one."""
    named = [*model.basic_RVs, *model.deterministics, *model.data_vars]
    with uncompiled():
        graph = _graph([model.logp(), *named])
    starts = _value(list(model.rvs_to_initial_values.values()))
    return [graph, [variable.name for variable in named], starts, model.check_bounds]


def _graph(outputs: list[Any]) -> list[Any]:
    variables = list(traversal.ancestors(outputs))
    place = {variable: index for index, variable in enumerate(variables)}
    steps: list[Any] = []
    for variable in variables:
        node = variable.owner
        if node:
            steps.append((_operation(node.op), variable.index, [place[i] for i in node.inputs]))
        elif hasattr(variable, "get_value"):
            steps.append((str(variable.type), _value(variable.get_value())))
        else:
            steps.append((str(variable.type), _value(getattr(variable, "data", None))))
    return [steps, [place[output] for output in outputs]]


def _operation(op: Any) -> list[Any]:
    """By PyTensor's contract ``__props__`` tell Ops apart, but a user's Op may hold more."""
    parts = [
        _kind(type(op)),
        _value({key: getattr(op, key) for key in getattr(op, "__props__", ())}),
    ]
    if hasattr(op, "inner_outputs"):
        inner = _graph([*op.inner_outputs, *op.inner_inputs])
        gradients = {key: value for key, value in vars(op).items() if key.endswith("_overrides")}
        return [*parts, inner, _value(gradients), _value(getattr(op, "info", None))]
    if not hasattr(op, "__props__") or is_local(type(op).__module__):
        return [*parts, _value(vars(op))]
    return parts


def _kind(kind: type) -> Any:
    """``pm.Simulator`` and ``pm.CustomDist`` make a class for each use, to hold its functions."""
    if is_local(kind.__module__) or hasattr(sys.modules[kind.__module__], kind.__name__):
        return kind
    members = {
        key: value for key, value in vars(kind).items() if not key.startswith(("__", "_abc"))
    }
    return [_kind(base) for base in kind.__bases__], _value(members)


def _value(value: Any) -> Any:
    from scipy.interpolate import UnivariateSpline

    if isinstance(value, pytensor.graph.Op):
        return _operation(value)
    if isinstance(value, pytensor.graph.Variable):
        return _graph([value])
    if hasattr(value, "maker") and hasattr(value, "get_shared"):  # a compiled function
        return _graph([each.variable for each in (*value.maker.outputs, *value.maker.inputs)])
    if isinstance(value, pytensor.graph.Type):
        return str(value)
    if isinstance(value, Mapping):
        return [(_value(key), _value(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [_value(item) for item in value]
    if isinstance(value, UnivariateSpline):  # it also holds scratch memory that was never set
        return value.get_knots(), value.get_coeffs(), value.ext
    if isinstance(value, np.random.Generator):
        return None
    return np.array(value) if isinstance(value, np.ndarray) else value
