"""The true values of a PyMC model's deterministics, from one simulation's parameters and data."""

from typing import Any

import numpy as np

from sbcray.backends.pymc.graph import (
    Expression,
    dim_lengths,
    is_generator,
    observed_source,
    read_by,
)
from sbcray.backends.pymc.missing import Gaps
from sbcray.errors import SBCError, headline
from sbcray.values import Values


class Deterministics:
    """Leaves out those that have no true value to rank.

    They are a response joined with its imputed entries, one that draws noise of its own, and one
    that reads a response which the data lack.
    """

    def __init__(self, model: Any, gaps: list[Gaps]) -> None:
        self._model = model
        joined = {each.name for each in gaps}
        self._expressions = {
            variable.name: Expression(model, variable)
            for variable in model.deterministics
            if variable.name not in joined and not _draws_noise(model, variable)
        }
        # A response and the pm.Data that it observes are one item, under either name.
        self._variables = {each.name: [each] for each in (*model.basic_RVs, *model.data_vars)}
        self._responses = set(model.observed_RVs)
        for observed in model.observed_RVs:
            source = observed_source(model, observed)
            if source in model.data_vars:
                self._variables[observed.name] = self._variables[source.name] = [observed, source]
                self._responses.add(source)

    def __call__(self, parameters: Values, data: Values) -> Values:
        values: dict[Any, Any] = {}
        for name, value in (data | parameters).items():
            for variable in self._variables.get(name, ()):
                values[variable] = value
                values |= dim_lengths(self._model, variable.name, np.shape(value))
        lacking = self._responses - values.keys()
        computed = {}
        for name, expression in self._expressions.items():
            if not lacking.isdisjoint(expression.inputs):
                continue
            try:
                computed[name] = expression(values)
            except Exception as error:
                raise SBCError(
                    f'Computing the deterministic "{name}" from the simulated data raised '
                    f"{headline(error).splitlines()[0]}"
                ) from error
        return computed


def _draws_noise(model: Any, variable: Any) -> bool:
    return any(map(is_generator, read_by([variable], stop_at=set(model.basic_RVs))))
