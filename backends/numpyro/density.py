"""A NumPyro model's log density for one data set, site by site."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from sbcray.backends.numpyro.library import dist, handlers, infer, jax, jnp
from sbcray.backends.numpyro.programs import Program
from sbcray.backends.numpyro.sites import ModelFunction, feasible_trace, sites_of, trace_of
from sbcray.model import Density, Layout
from sbcray.values import Array, Values

_BLOCK = 64  # positions go in blocks of one size, so that JAX compiles once


class NumPyroDensity(Density):
    def __init__(self, program: Program, data: Values, statements: tuple[int, ...] | None) -> None:
        self._program, self._data, self.parameters = program, data, program.parameters
        self._kept = slice(None) if statements is None else [*statements, -1]
        self._sums_out = bool(program.summed_out)

    def of_point(self, point: Values) -> float:
        try:
            position = self.unconstrained(point)
        except ValueError:
            return -np.inf
        terms = self._program.call(_terms, (self._sums_out,), self._data, self._split(position))
        return float(np.asarray(terms)[self._kept].sum())

    def unconstrained(self, point: Values) -> Array:
        point = {name: np.asarray(point[name], float) for name in self.parameters}
        free, inside = self._program.call(_unconstrained, (), self._data, point)
        for name in self.parameters:
            if not inside[name]:
                raise ValueError(f"{name} is outside its support")
        return np.concatenate([np.ravel(free[name]) for name in self.parameters])

    def at(self, positions: Array) -> Array:
        terms = []
        for start in range(0, len(positions), _BLOCK):
            block = np.resize(positions[start : start + _BLOCK], (_BLOCK, positions.shape[1]))
            free = self._split(block)
            terms.append(self._program.call(_terms_of_each, (self._sums_out,), self._data, free))
        with np.errstate(all="ignore"):
            return np.asarray(np.vstack(terms)[: len(positions), self._kept].sum(axis=1))

    def inside(self) -> Values:
        point = self._program.call(_feasible, (), self._data)
        return {name: np.asarray(point[name]) for name in self.parameters}

    @cached_property
    def layout(self) -> Layout:
        sizes = [int(np.prod(shape)) for shape in self._program.free_shapes.values()]
        return Layout.of(self._program.shapes, sizes)

    def _split(self, positions: Array) -> Values:
        leading, places = positions.shape[:-1], self.layout.coordinates
        shapes = self._program.free_shapes
        return {k: positions[..., places[k]].reshape((*leading, *shapes[k])) for k in shapes}


def _unconstrained(model: ModelFunction, point: Values) -> tuple[Values, Values]:
    """With which are in their support: unconstraining makes a simplex of any weights."""
    sites = trace_of(model, data=point)
    inside = {name: jnp.all(sites[name]["fn"].support(value)) for name, value in point.items()}
    return infer.util.unconstrain_fn(handlers.seed(model, 0), (), {}, point), inside


def _terms(sums_out: bool, model: ModelFunction, free: Values) -> Any:
    """Each site's log density and then the Jacobian; or, with sites summed out, only their sum."""
    if sums_out:
        return -infer.util.initialize_model(jax.random.key(0), model).potential_fn(free)[None]
    point = infer.util.constrain_fn(model, (), {}, free)
    terms, trace = infer.util.compute_log_probs(model, (), {}, point)
    jacobian = 0.0
    for name, value in free.items():
        transform = dist.biject_to(trace[name]["fn"].support)
        jacobian += transform.log_abs_det_jacobian(value, point[name]).sum()
    return jnp.array([*(terms[name] for name in sites_of(trace)), jacobian])


def _terms_of_each(sums_out: bool, model: ModelFunction, free: Values) -> Any:
    return jax.vmap(partial(_terms, sums_out, model), axis_size=_BLOCK)(free)


def _feasible(model: ModelFunction) -> Values:
    return {name: site["value"] for name, site in sites_of(feasible_trace(model)).items()}
