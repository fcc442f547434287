"""Calling a NumPyro model with a simulation's data, for the backend and the generator alike."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sbcray.backends.numpyro.library import dist, handlers, infer, jax, jnp
from sbcray.values import NUMBERS, Values

ModelFunction = Callable[..., Any]
Site = dict[str, Any]
Trace = dict[str, Site]


def arguments_of(model: ModelFunction, data: Values) -> Values:
    """The data items that the model takes by name."""
    parameters = inspect.signature(model).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: value for name, value in data.items() if takes_all or name in parameters}


def is_numeric(value: Any) -> bool:
    return np.asarray(value).dtype.kind in NUMBERS


def as_jax(data: Values, names: Collection[str]) -> Values:
    """The data with these items as JAX's arrays, as a compiled fit has them."""
    return data | {name: jnp.asarray(data[name]) for name in names if name in data}


def with_data(model: ModelFunction, data: Values) -> ModelFunction:
    """The model that is fitted: each item is an argument, or else the value of a site."""
    arguments = arguments_of(model, data)
    observed = {name: value for name, value in data.items() if name not in arguments}
    conditioned: ModelFunction = handlers.condition(
        functools.partial(model, **arguments), data=observed
    )
    return conditioned


def trace_of(model: ModelFunction, key: Any = 0, **substitution: Any) -> Trace:
    """The sites of one run, with any values that NumPyro's ``substitute`` is told to put in."""
    model = handlers.seed(model, key)
    if substitution:
        model = handlers.substitute(model, **substitution)
    return dict(handlers.trace(model).get_trace())


def feasible_trace(model: ModelFunction) -> Trace:
    """A run that needs no draws from a continuous prior, which may be improper."""
    return trace_of(model, substitute_fn=infer.init_to_feasible)


def sites_of(trace: Trace, kind: str = "sample") -> Trace:
    return {name: site for name, site in trace.items() if site["type"] == kind}


def latent_sites(trace: Trace) -> Trace:
    return {name: site for name, site in sites_of(trace).items() if not site["is_observed"]}


def observed_sites(trace: Trace) -> Trace:
    observed = {name: site for name, site in sites_of(trace).items() if site["is_observed"]}
    return {name: site for name, site in observed.items() if not is_factor(site)}


def values_of(sites: Trace) -> Values:
    return {name: site["value"] for name, site in sites.items()}


def is_factor(site: Site) -> bool:
    return isinstance(site["fn"], dist.Unit)


def layers(distribution: Any) -> Iterator[Any]:
    """A distribution, and those that it wraps."""
    while distribution is not None:
        yield distribution
        distribution = getattr(distribution, "base_dist", None)


def in_double_precision() -> Any:
    """Single precision makes false ties. JAX's global setting is left as the user has it."""
    return jax.enable_x64(True)


@contextmanager
def tracing(holds_arrays: bool = True) -> Iterator[None]:
    """Double precision for running a model's own code, whose arrays the user's JAX code may share.

    JAX remembers each NumPy array at the precision of its first use, and then fails in the other.
    So its caches are emptied before and after; only what was compiled ahead of time outlasts that.
    """
    isolated = holds_arrays and not jax.config.jax_enable_x64
    if isolated:
        jax.clear_caches()
    try:
        with in_double_precision():
            yield
    finally:
        if isolated:
            jax.clear_caches()
