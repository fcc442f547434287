"""A PyMC model as it stood when a run began, for the backend and the generator alike."""

import sys
import textwrap
from typing import Any

from sbcray.backends.pymc import internals
from sbcray.backends.pymc.bambi import built, is_bambi
from sbcray.backends.pymc.bambi_response import Response
from sbcray.backends.pymc.fingerprint import described
from sbcray.backends.pymc.graph import (
    is_dense,
    is_generator,
    is_shared,
    made_by,
    rebuilt,
    uncompiled,
)
from sbcray.backends.pymc.library import pm, traversal
from sbcray.backends.pymc.missing import find_gaps
from sbcray.errors import SBCError, quoted
from sbcray.extras import require
from sbcray.model import Source
from sbcray.usercode.fingerprint import fingerprint, reach
from sbcray.usercode.local_code import source_among
from sbcray.usercode.shipping import pack, unpack
from sbcray.values import Coords, Values


def is_model(model: Any) -> bool:
    return is_bambi(model) or ("pymc" in sys.modules and isinstance(model, pm.Model))


def require_model(model: Any) -> Any:
    require("pymc", extra="pymc")
    if not is_model(model):
        raise SBCError(f"A PyMC or Bambi model is needed, but this is {model!r:.80}.")
    return model


class Snapshot:
    """A pickled model. Whoever needs it opens a copy, so the user's own is never touched.

    Attributes:
        suits_nutpie: It has neither discrete parameters nor a sparse matrix as data.
        gaps: The observed variables with missing entries.
    """

    def __init__(self, given: Any) -> None:
        self._response: Response | None = None
        if is_bambi(given):
            model, self.levels = built(given)
            self._response = Response(given, model.observed_RVs[0].name)
            self.text: str = textwrap.dedent(str(given)).partition("\n------")[0]
        else:
            model, self.levels = given, {}
            bare = [each for each in (*model.potentials, *model.deterministics) if not each.owner]
            # PyMC cannot print one that is only a number.
            self.text = (rebuilt(model, without=bare) if bare else model).str_repr()
        if not model.free_RVs:
            raise SBCError("The PyMC model has no parameters.")
        _refuse_minibatches(model)
        self.parameters = [variable.name for variable in model.free_RVs]
        self.sources = {name: _source(variable) for name, variable in model.named_vars.items()}
        if self._response:  # Bambi wrote the model, from a formula
            self.sources = {name: Source(None, None, name) for name in self.sources}
        self.suits_nutpie = not model.discrete_value_vars and all(map(is_dense, _shared(model)))
        self.coords: Coords = {name: _labels(model, name) for name in model.named_vars_to_dims}
        with uncompiled():
            self.gaps = find_gaps(model)
        rules = internals.custom_rules(_custom_kinds(model))
        starts = [rule["start"] for rule in rules.values()]
        names = [variable.name for variable in _shared(model)], repr(self.coords)
        with internals.wrapped_functions_by_value():
            self._packed = pack((model, rules))
            graph = described(model)
            self.fingerprint = fingerprint(graph, starts, names, self._response)
            self.calls_user_code = reach(graph).has_code

    def open(self) -> Any:
        model, rules = unpack(self._packed)
        internals.register_rules(rules)
        _adopt_shared(model)
        return model

    def encoded(self, data: Values) -> Values:
        """Data as users hold them, with labels or NaN, in the form that the model observes."""
        data = self._response.encoded(data) if self._response else dict(data)
        for gaps in self.gaps:
            if gaps.name in data:
                data[gaps.observed], _ = gaps.split(data.pop(gaps.name))
        return data

    def decoded(self, data: Values) -> Values:
        """The model's own data, in a form that `encoded` reads back the same."""
        data = self._response.decoded(data) if self._response else dict(data)
        for gaps in self.gaps:
            data[gaps.name] = gaps.with_nan(data.pop(gaps.observed))
        return data


def _source(variable: Any) -> Source:
    """PyTensor notes the last few frames of the stack that made each variable."""
    stacks = getattr(variable.tag, "trace", None) or [[]]
    return Source(*source_among(stacks[0], variable.name))


def _labels(model: Any, name: str) -> list[Any]:
    return [model.coords.get(dim) for dim in model.named_vars_to_dims[name]]


def is_custom(op: Any) -> bool:
    custom = pm.distributions.custom
    return isinstance(op, custom.CustomDistRV | custom.CustomSymbolicDistRV)


def _custom_kinds(model: Any) -> list[type]:
    ops = [variable.owner.op for variable in traversal.ancestors(model.basic_RVs) if variable.owner]
    return list(dict.fromkeys(type(op) for op in ops if is_custom(op)))


def _shared(model: Any) -> list[Any]:
    """The shared variables that hold data, whether or not they are ``pm.Data``."""
    outputs = [*model.named_vars.values(), *model.rvs_to_values.values()]
    shared = filter(is_shared, traversal.ancestors(outputs))
    return [variable for variable in shared if not is_generator(variable)]


def _adopt_shared(model: Any) -> None:
    """A named ``pytensor.shared`` serves as ``pm.Data``. nutpie needs a name for the others too."""
    known = {*model.data_vars, *model.dim_lengths.values()}
    for index, variable in enumerate(_shared(model)):
        if variable in known:
            continue
        if variable.name and variable.name not in {*model.named_vars, *model.coords}:
            model.register_data_var(variable)
        else:
            variable.name = f"shared__{index}"


def _refuse_minibatches(model: Any) -> None:
    def is_batched(variable: Any) -> bool:
        read = traversal.ancestors([variable, model.rvs_to_values.get(variable, variable)])
        return any(made_by(each, pm.data.MinibatchOp) for each in read)

    batched = [name for name, variable in model.named_vars.items() if is_batched(variable)]
    if batched:
        raise SBCError(
            f"{quoted(batched)} reads a pm.Minibatch, which picks other rows each time, so the "
            "model has no one likelihood to check. Build it with the whole data, as pm.Data, and "
            "without total_size."
        )
