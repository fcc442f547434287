"""Compiling a NumPyro model once for all the data sets that JAX can treat alike."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from sbcray.backends.numpyro.faults import fault_in
from sbcray.backends.numpyro.library import dist, handlers, jax, provenance
from sbcray.backends.numpyro.sites import (
    ModelFunction,
    Site,
    Trace,
    arguments_of,
    feasible_trace,
    in_double_precision,
    is_factor,
    is_numeric,
    latent_sites,
    observed_sites,
    sites_of,
    tracing,
    values_of,
    with_data,
)
from sbcray.errors import SBCError, headline, quoted
from sbcray.values import Values

_MOST_PROGRAMS = 64  # each holds megabytes, and a constant may differ in every simulation


class Plan(NamedTuple):
    """How a model can be compiled.

    Attributes:
        inputs: The data items that JAX may trace, since the model's code needs no value of them.
        holds_arrays: The model also uses arrays that are not among those.
    """

    inputs: list[str]
    holds_arrays: bool


class Program:
    """A model with its constants in place. The other data items are inputs of the compiled code.

    Attributes:
        parameters: The continuous latent sites.
        shapes, free_shapes: Theirs, on their own scale and unconstrained.
        summed_out: The discrete latent sites, and the deterministic ones that read them.
    """

    def __init__(self, model: ModelFunction, plan: Plan, constants: Values, inputs: Values) -> None:
        self._model, self.plan, self._constants = model, plan, constants
        self._compiled: dict[Hashable, Any] = {}
        with tracing(plan.holds_arrays):
            jax.eval_shape(self._read_sites, inputs)

    def call(
        self, function: Callable[..., Any], settings: tuple[Any, ...], data: Values, *values: Any
    ) -> Any:
        """``function(*settings, model, *values)``, compiled the first time for those settings."""

        def traced(inputs: Values, *values: Any) -> Any:
            return function(*settings, self._given(inputs), *values)

        arguments = {name: data[name] for name in self.plan.inputs}, *values
        leaves, structure = jax.tree.flatten(values)
        key = function, settings, structure, *map(_form, leaves)
        if key not in self._compiled:
            with tracing(self.plan.holds_arrays):
                self._compiled[key] = jax.jit(traced).lower(*arguments).compile()
        with in_double_precision():
            return self._compiled[key](*arguments)

    def _given(self, inputs: Values) -> ModelFunction:
        return with_data(self._model, self._constants | inputs)

    def _read_sites(self, inputs: Values) -> None:
        model = self._given(inputs)
        trace = feasible_trace(model)
        latent = latent_sites(trace)
        discrete = {name: site for name, site in latent.items() if site["fn"].support.is_discrete}
        self.parameters = [name for name in latent if name not in discrete]
        self.shapes = {name: np.shape(latent[name]["value"]) for name in self.parameters}
        self.free_shapes = {name: _free_shape(latent[name]) for name in self.parameters}
        self.summed_out = _summed_out(model, discrete) if discrete else frozenset()
        self.factors = {name for name, site in sites_of(trace).items() if is_factor(site)}
        self._refuse_own_values(trace, inputs)

    def _refuse_own_values(self, trace: Trace, inputs: Values) -> None:
        constants = list(self._constants.values())
        arrays = [constant for constant in constants if np.ndim(constant)]
        own = [
            name
            for name, value in values_of(observed_sites(trace)).items()
            if not isinstance(value, jax.core.Tracer)
            and not any(value is constant for constant in constants)
        ]
        if own and not arrays:  # a value that NumPy computed from one would look the same
            raise SBCError(
                f"The model observes {quoted(own)} with values of its own, which no data item "
                "replaces. Name an item after the site or its argument; the data has "
                f"{quoted(self._constants | inputs)}."
            )


class Programs:
    """A model's programs. An argument is a constant only where the model needs its value."""

    def __init__(self, model: ModelFunction) -> None:
        self._model = model
        self._plans: dict[Hashable, Plan] = {}
        self._programs: dict[Hashable, Program] = {}

    def for_data(self, data: Values) -> Program:
        arguments = arguments_of(self._model, data)
        form = _key(_sizes(arguments), data)
        if form not in self._plans:
            self._plans[form] = plan_for(self._model, data)
        plan = self._plans[form]
        inputs = {name: data[name] for name in plan.inputs}
        constants = {name: value for name, value in arguments.items() if name not in inputs}
        key = _key(constants, inputs)
        if key not in self._programs:
            self._programs[key] = Program(self._model, plan, constants, inputs)
            if len(self._programs) > _MOST_PROGRAMS:
                del self._programs[next(iter(self._programs))]
        return self._programs[key]


def plan_for(model: ModelFunction, data: Values) -> Plan:
    def densities(inputs: Values) -> Any:
        sites = sites_of(feasible_trace(with_data(model, data | inputs)))
        return [site["fn"].log_prob(site["value"]) for site in sites.values()]

    def tried(inputs: list[str]) -> Plan | Exception:
        try:
            traced = jax.make_jaxpr(densities)({name: data[name] for name in inputs})
        except Exception as error:
            return error
        return Plan(inputs, holds_arrays=_has_constants(traced.jaxpr))

    def works(inputs: list[str]) -> bool:
        return isinstance(tried(inputs), Plan)

    sizes = _sizes(arguments_of(model, data))
    names = [name for name in data if is_numeric(data[name]) and name not in sizes]
    for holds_arrays in (False, True):  # most models hold none, and can keep JAX's caches
        with tracing(holds_arrays):
            outcome = tried(names)
        if isinstance(outcome, Plan):
            return outcome
        error = outcome
    with tracing():
        # NumPy's arrays cannot take a traced index, so one item may have to be traced.
        for required in [[], *([name] for name in names)]:
            if works(required):
                return Plan([name for name in names if works([*required, name])], True)
    raise RuntimeError(fault_in(model, data, names, {}) or headline(error)) from error


def _free_shape(site: Site) -> tuple[int, ...]:
    return tuple(dist.biject_to(site["fn"].support).inverse_shape(np.shape(site["value"])))


def _has_constants(jaxpr: Any) -> bool:
    from jax.extend.core import subjaxprs

    return bool(jaxpr.constvars) or any(map(_has_constants, subjaxprs(jaxpr)))


def _sizes(arguments: Values) -> Values:
    """A whole number is usually a size or a switch."""
    return {name: value for name, value in arguments.items() if isinstance(value, int)}


def _summed_out(model: ModelFunction, discrete: Trace) -> frozenset[str]:
    if endless := [name for name, site in discrete.items() if not site["fn"].has_enumerate_support]:
        raise SBCError(
            f"The discrete site {quoted(endless)} is not observed, and has too many values for "
            "NUTS to sum out. If it is data, name an item after the site or its argument."
        )

    def deterministics(**values: Any) -> Values:
        trace = feasible_trace(handlers.substitute(model, data=values))
        return values_of(sites_of(trace, "deterministic"))

    read = provenance.eval_provenance(deterministics, **values_of(discrete))
    return frozenset([*discrete, *(name for name in read if read[name])])


def _key(constants: Values, inputs: Values) -> Hashable:
    by_value = [(k, _form(v), np.asarray(v).tobytes()) for k, v in constants.items()]
    return *by_value, *((name, _form(value)) for name, value in inputs.items())


def _form(value: Any) -> tuple[Any, ...]:
    return type(value), np.shape(value), np.asarray(value).dtype
