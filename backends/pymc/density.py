"""A PyMC model's log density for one data set, term by term."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np

from sbcray.backends.pymc.data import DataSlots
from sbcray.backends.pymc.graph import (
    function,
    lowered,
    names_with,
    observed_source,
    read_by,
    uncompiled_density,
)
from sbcray.backends.pymc.library import pt, transforms
from sbcray.backends.pymc.snapshot import Snapshot
from sbcray.backends.pymc.space import Point, Space
from sbcray.model import Density, Layout, Statement
from sbcray.values import Array, Values


class Terms:
    """The log density of each variable and Potential, and last the Jacobian, from one compile."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.variables = [*model.basic_RVs, *model.potentials]
        self.starts: dict[Hashable, Point] = {}
        self.layouts: dict[Hashable, Layout] = {}

    @cached_property
    def evaluate(self) -> Any:
        model = self._model
        terms = [model.logp([variable], jacobian=False) for variable in self.variables]
        jacobians = []
        for variable in model.free_RVs:
            if transform := model.rvs_to_transforms[variable]:
                value = model.rvs_to_values[variable]
                jacobians.append(transform.log_jac_det(value, *variable.owner.inputs).sum())
        jacobians = lowered(model.replace_rvs_by_values(jacobians))
        stacked = pt.stack([*terms, pt.sum(jacobians)])
        # A lattice takes a discrete index out of range, and compiled code checks no index.
        if model.discrete_value_vars:
            return uncompiled_density(model, stacked)
        return function(model.value_vars, stacked, mode="NUMBA")

    def statements(self, snapshot: Snapshot) -> list[Statement]:
        model = self._model
        names = {each: {each.name} for each in (*model.basic_RVs, *model.data_vars)}
        for observed in model.observed_RVs:  # an item may be named after either
            source = observed_source(model, observed)
            for data in read_by([source]).intersection(model.data_vars):
                names[observed] = names[data] = names[observed] | names[data]
        for gaps in snapshot.gaps:
            names[model[gaps.observed]].add(gaps.name)
            names[model[gaps.imputed]].add(gaps.name)
        statements = []
        for variable in self.variables:
            read = read_by([variable], stop_at=set(model.basic_RVs) - {variable})
            reads = frozenset(name for each in read for name in names.get(each, ()))
            variates = frozenset(names.get(variable, ()))
            statements.append(Statement(snapshot.sources[variable.name], variates, reads))
        return statements


class PyMCDensity(Density):
    """All densities of a model share its slots, so each puts its own data there before use."""

    def __init__(
        self,
        slots: DataSlots,
        space: Space,
        terms: Terms,
        data: Values,
        statements: tuple[int, ...] | None,
    ) -> None:
        self._slots, self._space, self._terms, self._data = slots, space, terms, data
        self._unchecked = slots.may_index(data)
        self._kept = None if statements is None else [*statements, -1]
        self.parameters = [variable.name for variable in space.model.free_RVs]
        self.discrete = {v.name for v in space.model.free_RVs if "float" not in v.dtype}
        self.ordered = set(names_with(space.model, transforms.ordered, transforms.Chain))

    def of_point(self, point: Values) -> float | None:
        self._slots.set(self._data)
        try:
            free = self._space.unconstrained(point)
        except ValueError:
            return -np.inf
        if self._kept is None:  # which needs no compile
            return self._space.density(free)
        return float(self.at(self._space.flat(free)[None])[0])

    def unconstrained(self, point: Values) -> Array:
        self._slots.set(self._data)
        return self._space.flat(self._space.unconstrained(point))

    def positions(self, draws: Values) -> Array:
        self._slots.set(self._data)
        return self._space.positions(draws)

    def at(self, positions: Array) -> Array:
        self._slots.set(self._data)
        if self._unchecked:
            self._space.density(self._start)  # which raises for an index that is out of range
            self._unchecked = False
        evaluate, terms = self._terms.evaluate, []
        by_variable = self._space.typed(self._space.split(positions, self._start))
        with np.errstate(all="ignore"):
            for row in range(len(positions)):
                try:
                    terms.append(evaluate(*(values[row, ...] for values in by_variable)))
                except (ArithmeticError, LookupError, ValueError):
                    terms.append(np.full(len(self._terms.variables) + 1, np.nan))
            return np.asarray(np.array(terms)[:, self._kept or slice(None)].sum(axis=1))

    @property
    def _start(self) -> Point:
        """One of the shapes that these data give, kept since making it costs a millisecond."""
        if self._form not in self._terms.starts:
            self._terms.starts[self._form] = self._space.start(0)
        return self._terms.starts[self._form]

    @cached_property
    def _form(self) -> Hashable:
        return tuple((k, v if isinstance(v, int) else np.shape(v)) for k, v in self._data.items())

    def inside(self) -> Values:
        self._slots.set(self._data)
        start = {name: value[None, None] for name, value in self._space.start(0).items()}
        draws = self._space.constrained(start)
        return {name: draws[name][0, 0] for name in self.parameters}

    @cached_property
    def layout(self) -> Layout:
        form = self._form
        if form not in self._terms.layouts:
            shapes = {name: value.shape for name, value in self.inside().items()}
            sizes = [self._start[name].size for name in self._space.names]
            self._terms.layouts[form] = Layout.of(shapes, sizes)
        return self._terms.layouts[form]
