"""The unconstrained space that PyMC's samplers work in, and the ways in and out of it."""

import threading
from functools import cached_property, partial
from typing import Any

import numpy as np

from sbcray.backends.pymc import faults
from sbcray.backends.pymc.graph import (
    function,
    has_dims,
    is_generator,
    lowered,
    reseed,
    round_trip,
    uncompiled,
    uncompiled_density,
)
from sbcray.backends.pymc.library import pm, pt, ptx, pytensor
from sbcray.errors import SBCError, quoted
from sbcray.values import Array, Values

Point = dict[str, Array]
"""A value for each of the model's value variables, such as ``sigma_log__``."""

_START_TRIES = 500  # as many as nutpie makes
_MOST_MISMATCH = 1e-3  # far beyond any rounding


class Space:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.names: list[str] = [variable.name for variable in model.value_vars]
        self._inits: dict[str, Any] = {}
        self._start: Any = None
        self._lock = threading.Lock()  # nutpie starts chains from its threads

    def start_from(self, inits: Values) -> None:
        """Start the named parameters exactly there. The others are jittered as usual."""
        free = {variable.name: variable for variable in self.model.free_RVs}
        unknown = sorted(inits.keys() - free.keys())
        if unknown:
            raise SBCError(f"inits has {quoted(unknown)}, but the parameters are {quoted(free)}.")
        values = {name: np.asarray(value, free[name].dtype) for name, value in inits.items()}
        if self._start is None or values.keys() != self._inits.keys():
            self._inits = {name: pytensor.shared(value) for name, value in values.items()}
            jittered = {v for name, v in free.items() if name not in inits and "float" in v.dtype}
            with uncompiled():
                self._start = pm.initial_point.make_initial_point_fn(
                    model=self.model, overrides=self._inits, jitter_rvs=jittered
                )
        for name, value in values.items():
            self._inits[name].set_value(value)

    def start(self, seed: int) -> Point:
        with self._lock:
            return dict(self._start(seed))

    def finite_start(self, rng: np.random.Generator) -> Point:
        for _ in range(_START_TRIES):
            point = self.start(int(rng.integers(2**31)))
            if np.isfinite(self.density(point)):
                return point
        raise RuntimeError(
            f"None of {_START_TRIES} starting points has a finite density. At the last, "
            f"{faults.in_density(self.model, point)}. Check the data, or give `inits`."
        )

    def flat(self, point: Point) -> Array:
        return np.concatenate([np.ravel(point[name]) for name in self.names], dtype=np.float64)

    def split(self, flat: Array, like: Point | None = None) -> Point:
        """The inverse of `flat`, along the last axis. Discrete parameters are rounded."""
        like = like or self.start(0)
        ends = np.cumsum([like[name].size for name in self.names])
        point = {}
        for name, part in zip(self.names, np.split(flat, ends[:-1], axis=-1), strict=True):
            values = part if like[name].dtype.kind == "f" else part.round()
            point[name] = values.reshape(*flat.shape[:-1], *like[name].shape)
        return point

    def constrained(self, points: Point) -> dict[str, Array]:
        """Parameters and deterministics, from points with leading chain and draw axes."""
        constrain, names = self._constrain
        leading = points[self.names[0]].shape[:2]
        count = leading[0] * leading[1]
        pooled = [values.reshape(count, *values.shape[2:]) for values in self.typed(points)]
        draws = {}
        for name, values in zip(names, constrain(*pooled), strict=True):
            shape = values.shape[1:]
            draws[name] = np.broadcast_to(values, (count, *shape)).reshape(*leading, *shape)
        return draws

    def unconstrained(self, parameters: Values) -> Point:
        """Raises a ValueError for a parameter that its transform would silently change."""
        variables = self.model.free_RVs
        values = [np.asarray(parameters[v.name], v.dtype) for v in variables]
        with np.errstate(all="ignore"):
            outputs = self._round_trip(*values)
        unconstrained, returned = outputs[: len(values)], outputs[len(values) :]
        for variable, value, free, back in zip(
            variables, values, unconstrained, returned, strict=True
        ):
            # A transform that drops a dimension, as for a simplex, takes any value to a valid one.
            if (
                free.size < value.size
                and np.abs(back - value).max() > _MOST_MISMATCH * np.abs(value).max()
            ):
                raise ValueError(f"{variable.name} breaks its constraint")
        return dict(zip(self.names, unconstrained, strict=True))

    def positions(self, draws: Values) -> Array:
        """A flat row for each of a sampler's own draws, which have one leading axis."""
        values = [np.asarray(draws[v.name], v.dtype) for v in self.model.free_RVs]
        with np.errstate(all="ignore"):
            free = self._there(*values)
        return np.hstack([each.reshape(len(each), -1) for each in free], dtype=np.float64)

    def density(self, point: Point) -> float:
        """The log density that samplers see, with its Jacobian.

        It runs in Python, which checks every index. Compiled code would read past an array's
        end, so each data set comes here before it goes there.
        """
        try:
            with np.errstate(all="ignore"):
                return float(self._density(*self.typed(point)))
        except Exception as error:
            typed = dict(zip(self.names, self.typed(point), strict=True))
            raise RuntimeError(f"In the model, {faults.in_density(self.model, typed)}.") from error

    def densities(self, points: Point, seed: int) -> Array:
        """The density at a sampler's points, with leading chain and draw axes."""
        reseed(self._compiled_density.get_shared(), seed)
        typed = self.typed(points)
        densities = np.empty(typed[0].shape[:2])
        with np.errstate(all="ignore"):
            for at in np.ndindex(densities.shape):
                densities[at] = self._compiled_density(*(values[(*at, ...)] for values in typed))
        return densities

    @property
    def is_noisy(self) -> bool:
        """Whether the density is itself simulated, as a ``pm.Simulator``'s is."""
        return any(map(is_generator, self._density.get_shared()))

    def reseed(self, seed: int) -> None:
        reseed(self._density.get_shared(), seed)

    def typed(self, point: Point) -> list[Array]:
        return [np.asarray(point[value.name], value.dtype) for value in self.model.value_vars]

    @cached_property
    def _constrain(self) -> tuple[Any, list[str]]:
        model = self.model
        named = [*model.free_RVs, *model.deterministics]
        outputs = model.replace_rvs_by_values(named)
        with uncompiled():
            return _vectorized(model.value_vars, outputs), [variable.name for variable in named]

    @cached_property
    def _there(self) -> Any:
        """From the parameters to their unconstrained values."""
        stand_ins = {variable: variable.type() for variable in self.model.free_RVs}
        there = [round_trip(self.model, variable)[0] for variable in stand_ins]
        outputs = pytensor.graph.clone_replace(there, stand_ins)
        with uncompiled():
            return _vectorized(list(stand_ins.values()), outputs)

    @cached_property
    def _round_trip(self) -> Any:
        """From the parameters to their unconstrained values, followed by those taken back."""
        free = self.model.free_RVs
        there, back = zip(*(round_trip(self.model, variable) for variable in free), strict=True)
        with uncompiled():
            return function(free, [*there, *back])

    @cached_property
    def _density(self) -> Any:
        with uncompiled():
            return uncompiled_density(self.model, self.model.logp())

    @cached_property
    def _compiled_density(self) -> Any:
        return function(self.model.value_vars, self.model.logp())


def _vectorized(inputs: list[Any], outputs: list[Any]) -> Any:
    """A function of inputs that have a leading draw axis."""
    inputs = list(inputs)
    for index, value in enumerate(inputs):
        if has_dims(value):
            inputs[index] = pt.tensor(dtype=value.dtype, shape=value.type.shape)
            named = ptx.as_xtensor(inputs[index], value.dims)
            outputs = pytensor.graph.clone_replace(outputs, {value: named})
    outputs = lowered(outputs)
    batched = {v: pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in inputs}
    try:
        vectorized = pytensor.graph.vectorize_graph(outputs, batched)
    except (TypeError, NotImplementedError):  # a product with a sparse matrix, say
        return partial(_draw_by_draw, function(inputs, outputs))
    # A deterministic of the data alone gets no draw axis from that.
    pairs = zip(vectorized, outputs, strict=True)
    vectorized = [new if new.ndim > old.ndim else new[None] for new, old in pairs]
    return function(list(batched.values()), vectorized)


def _draw_by_draw(compiled: Any, *inputs: Array) -> list[Array]:
    by_draw = [compiled(*map(np.asarray, draw)) for draw in zip(*inputs, strict=True)]
    return [np.stack(output) for output in zip(*by_draw, strict=True)]
