"""Giving a compiled PyMC model each simulation's data."""

from typing import Any

import numpy as np

from sbcray.backends.pymc.graph import (
    data_read_by,
    dim_lengths,
    has_dims,
    is_dense,
    is_shared,
    observed_source,
    rebuilt,
)
from sbcray.backends.pymc.library import pm, ptx, pytensor, traversal
from sbcray.backends.pymc.snapshot import Snapshot
from sbcray.errors import SBCError, quoted
from sbcray.values import NUMBERS, Values, plain, same_values


class DataSlots:
    """A copy of the model, `model`, with a shared variable for each data item."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, model = snapshot, snapshot.open()
        self._slots = {data.name: data for data in model.data_vars if is_dense(data)}
        self._needed: dict[str, list[str]] = {}
        swapped = {}
        for observed in model.observed_RVs:
            source = observed_source(model, observed)
            read = data_read_by(model, [source])
            if not read:
                slot = _slot_for(model, observed)
                self._slots[observed.name] = slot
                resized = _resized(model, observed, slot)
                swapped[observed] = resized, resized.type.filter_variable(slot)
            elif source in read:
                self._slots[observed.name] = source
            own_name = [observed.name] if observed.name in self._slots else []
            self._needed[observed.name] = [*own_name, *(data.name for data in read)]
        for gaps in snapshot.gaps:
            self._needed[gaps.name] = [gaps.name, *self._needed.pop(gaps.observed)]
        self._responses = {name for names in self._needed.values() for name in names}
        self.model = rebuilt(model, observed=swapped)
        shared = [*self._slots.values(), *filter(is_shared, model.dim_lengths.values())]
        self._placeholders = {variable: variable.get_value() for variable in shared}
        self.start_study()

    def start_study(self) -> None:
        """Forget the items that had no slot, since another study may fix them at other values."""
        self._unused: Values = {}

    def completed(self, data: Values) -> Values:
        """These data and the model's own for the rest, each under one name: its response's."""
        names = {slot: name for name, slot in self._slots.items()}
        values = {name: plain(np.asarray(self._placeholders[slot])) for slot, name in names.items()}
        for name, value in self._snapshot.encoded(data).items():
            values[names.get(self._slots.get(name), name)] = value
        return self._snapshot.decoded(values)

    def set(self, data: Values) -> None:
        """Items that are left out go back to the model's own values, so no fit sees another's."""
        data = self._snapshot.encoded(data)
        self._check_names(data)
        values = dict(self._placeholders)
        for name, value in data.items():
            if name not in self._slots:
                continue
            slot = self._slots[name]
            values[slot] = _converted(name, value, slot, observed=name in self._responses)
            values |= dim_lengths(self.model, name, np.shape(value))
            values |= dim_lengths(self.model, slot.name, np.shape(value))
        for variable, value in values.items():
            variable.set_value(value)

    def may_index(self, data: Values) -> bool:
        """Whether the data give a ``pm.Data`` of integers, other than a response."""
        given = (data.keys() & self._slots.keys()) - self._responses
        return any("int" in self._slots[name].dtype for name in given)

    def _check_names(self, data: Values) -> None:
        for observed, names in self._needed.items():
            if not data.keys() & names:
                choices = " or ".join(quoted([name]) for name in names)
                raise SBCError(
                    f'The model observes "{observed}", so the data must have {choices}, but has '
                    f"{quoted(data)}."
                )
        # A size such as N is there for Stan's sake, and a fixed item may be built into the model.
        for name, value in data.items():
            if name in self._slots or isinstance(value, int):
                continue
            first = self._unused.setdefault(name, value)
            if not same_values({name: value}, {name: first}):
                raise SBCError(
                    f'The data item "{name}" differs between simulations, but the model has no '
                    f"place for it: it has {quoted(self._slots)}. Make it a pm.Data of that name."
                )


def _slot_for(model: Any, observed: Any) -> Any:
    """A shared variable to stand in place of an observed array."""
    array = np.array(model.rvs_to_values[observed].eval(mode="FAST_COMPILE"))
    name = f"{observed.name}__data"
    if has_dims(observed):
        return ptx.type.xtensor_shared(array, dims=observed.type.dims, name=name)
    return pytensor.shared(array, name=name)


def _resized(model: Any, observed: Any, slot: Any) -> Any:
    """The observed variable with the size of whatever `slot` holds, unless others depend on it."""
    named = [*model.basic_RVs, *model.deterministics, *model.potentials]
    others = [variable for variable in named if variable is not observed]
    batch_axes = observed.ndim - getattr(observed.owner.op, "ndim_supp", observed.ndim)
    if has_dims(observed) or not batch_axes or observed in set(traversal.ancestors(others)):
        return observed
    size = [slot.shape[axis] for axis in range(batch_axes)]
    resized = pm.distributions.shape_utils.change_dist_size(observed, size)
    resized.name = observed.name
    return resized


def _converted(name: str, value: Any, slot: Any, observed: bool) -> Any:
    array = np.asarray(value)
    if array.dtype.kind not in NUMBERS or array.ndim != slot.ndim:
        raise SBCError(
            f'The data item "{name}" has shape {array.shape} and dtype {array.dtype}, but the '
            f"model's has shape {slot.get_value().shape} and dtype {slot.dtype}."
        )
    # These depend on the values, so they fail one fit and not the run.
    if observed and not np.isfinite(array).all():
        raise ValueError(
            f'The data item "{name}" is not finite, and the model has no gaps for that.'
        )
    with np.errstate(invalid="ignore"):
        converted = np.array(array, dtype=slot.dtype, order="C")
    wrong = array[converted != array]
    if converted.dtype.kind == "i" and (np.abs(wrong) > np.iinfo(converted.dtype).max).any():
        raise ValueError(
            f'The data item "{name}" holds {np.abs(wrong).max()}, which is too large for the '
            f"model's {slot.dtype}. Check whether the prior is wider than you meant."
        )
    if converted.dtype.kind != "f" and wrong.size:
        raise ValueError(
            f'The data item "{name}" holds {wrong[0]}, but the model\'s is {slot.dtype}.'
        )
    return converted
