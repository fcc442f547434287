"""Giving a compiled PyMC model each simulation's data."""

from typing import Any

import numpy as np

from sbcray.backends.pymc_model import data_read_by, observed_source
from sbcray.errors import SBCError, quoted
from sbcray.values import NUMBERS, Values, plain, same_values


class DataSlots:
    """A shared variable for each data item. Changes `model`, which must be a private copy."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._slots = {data.name: data for data in model.data_vars}
        self._needed: dict[str, list[str]] = {}
        for observed in list(model.observed_RVs):
            source = observed_source(model, observed)
            read = data_read_by(model, [source])
            if not read:
                self._slots[observed.name] = _make_swappable(model, observed)
            elif source in read:
                self._slots[observed.name] = source
            own_name = [observed.name] if observed.name in self._slots else []
            self._needed[observed.name] = [*own_name, *(data.name for data in read)]
        self._placeholders = {slot: slot.get_value() for slot in self._slots.values()}
        self.forget()

    def forget(self) -> None:
        """Start a new study, whose fixed items may be other ones."""
        self._unused: Values = {}

    def completed(self, data: Values) -> Values:
        """These data and the model's own for the rest, each under one name: its response's."""
        names = {slot: name for name, slot in self._slots.items()}
        given = {names.get(self._slots.get(name), name): value for name, value in data.items()}
        return {
            name: plain(np.asarray(self._placeholders[slot])) for slot, name in names.items()
        } | given

    def set(self, data: Values) -> None:
        """Items that are left out go back to the model's own values, so no fit sees another's."""
        self._check_names(data)
        values = dict(self._placeholders)
        for name in data.keys() & self._slots.keys():
            observed = any(name in names for names in self._needed.values())
            values[self._slots[name]] = _converted(name, data[name], self._slots[name], observed)
        for slot, value in values.items():
            slot.set_value(value)
        for name in data.keys() & self._slots.keys():
            for named in (name, self._slots[name].name):
                dims = self._model.named_vars_to_dims.get(named, ())
                for dim, size in zip(dims, np.shape(data[name]), strict=False):
                    if hasattr(length := self._model.dim_lengths.get(dim), "set_value"):
                        length.set_value(size)

    def _check_names(self, data: Values) -> None:
        for observed, names in self._needed.items():
            if not data.keys() & names:
                raise SBCError(
                    f'The model observes "{observed}", so the data must have '
                    f"{' or '.join(quoted([name]) for name in names)}, but has {quoted(data)}."
                )
        # A size such as N is there for Stan's sake, and a fixed item may be built into the model.
        unused = {k: v for k, v in data.items() if k not in self._slots and not isinstance(v, int)}
        for name, value in unused.items():
            if not same_values({name: value}, {name: self._unused.setdefault(name, value)}):
                raise SBCError(
                    f'The data item "{name}" differs between simulations, but the model has no '
                    f"place for it: it has {quoted(self._slots)}. Make it a pm.Data of that name."
                )


def _make_swappable(model: Any, observed: Any) -> Any:
    """Put a shared variable in place of an observed array, and let the variable take its size.

    ``pm.observe`` would do the first, but it refuses a model with an ``initval``.
    """
    import pytensor
    from pymc.distributions.shape_utils import change_dist_size
    from pytensor.graph.traversal import ancestors

    array = model.rvs_to_values[observed]
    slot = pytensor.shared(np.array(array.eval(mode="FAST_COMPILE")), name=f"{observed.name}__data")
    others = [*model.basic_RVs, *model.deterministics, *model.potentials]
    stands_alone = observed not in set(
        ancestors([other for other in others if other is not observed])
    )
    batch = observed.ndim - getattr(observed.owner.op, "ndim_supp", observed.ndim)
    resized = observed
    if stands_alone and batch:
        resized = change_dist_size(observed, [slot.shape[axis] for axis in range(batch)])
        resized.name = observed.name
    value = resized.type.filter_variable(slot)
    # PyMC's containers refuse replacement, since it would be unsafe on a user's model.
    list.__setitem__(model.observed_RVs, model.observed_RVs.index(observed), resized)
    dict.__setitem__(model.named_vars, observed.name, resized)
    model.rvs_to_values.pop(observed)
    model.values_to_rvs.pop(array, None)
    model.rvs_to_values[resized], model.values_to_rvs[value] = value, resized
    model.rvs_to_transforms[resized] = model.rvs_to_transforms.pop(observed)
    return slot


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
    if converted.dtype.kind != "f" and (wrong := array[converted != array]).size:
        raise ValueError(
            f'The data item "{name}" holds {wrong[0]}, but the model\'s is {slot.dtype}.'
        )
    return converted
