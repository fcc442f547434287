"""Forward sampling of a NumPyro model."""

import functools
import inspect
from contextlib import suppress
from typing import Any

import numpy as np

from sbcray.backends.mcmc import library_seed
from sbcray.backends.numpyro.library import dist, jax, jnp, numpyro
from sbcray.backends.numpyro.observed import Source, sources_of
from sbcray.backends.numpyro.programs import plan_for
from sbcray.backends.numpyro.sites import (
    ModelFunction,
    Site,
    Trace,
    as_jax,
    in_double_precision,
    is_factor,
    latent_sites,
    layers,
    observed_sites,
    sites_of,
    trace_of,
    tracing,
    values_of,
    with_data,
)
from sbcray.errors import SBCError, quoted
from sbcray.model import Forward, NotThePrior, improper_prior
from sbcray.values import Values

_TRIAL_DRAWS = 50

_REFUSALS = {
    "masked": "The prior of {} is masked, as by `mask` or `obs_mask`, so it is flat and no truth "
    "can be drawn from it. Give it a proper prior, or write a generator.",
    "outside": "Draws of {} fall outside the support that its distribution declares, so they are "
    "not from the prior that is fitted. Use a distribution that draws within its support.",
    "changed": "The distribution of {} changes when the simulated data replace the placeholders: "
    "it reads observed data, or observes them twice. For a lagged response, carry the value that "
    "`sample` returns through `scan`. Otherwise write a generator.",
}


class NumPyroForward(Forward):
    """`data` holds the model's arguments. Observed values among them are placeholders.

    Each draw is replayed through the model as a fit will see it. Unless every site then has the
    same value and density, the two are different models, and the draw is refused.
    """

    def __init__(self, model: ModelFunction, data: Values) -> None:
        self._model, self._placeholders = model, data
        inputs, holds_arrays = plan_for(model, data)
        with tracing(holds_arrays):
            self._data = as_jax(data, inputs)
            self._arguments = _defaults(model) | self._data
            trace = trace_of(functools.partial(model, **self._data), substitute_fn=_refuse_improper)
            _refuse_weights(trace)
            self._sources = self._find_sources(trace)
            self.responses = [source.item for source in self._sources.values()]
            unobserved = latent_sites(trace) | sites_of(trace, "deterministic")
            self._truth = [n for n in trace if n in unobserved and n not in self._sources]
            # A model that hands its response to NumPy cannot be compiled.
            constants = [name for name in data if np.ndim(data[name]) and name not in inputs]
            self._draw = self._checked_draw
            if not any(source.item in constants for source in self._sources.values()):
                self._draw = jax.jit(self._draw).lower(np.zeros(2, np.uint32)).compile()
        rng = np.random.default_rng(0)
        for _ in range(_TRIAL_DRAWS):  # so that a refusal comes before any fit
            self.draw(rng)

    def draw(
        self, rng: np.random.Generator, parameters: Values | None = None
    ) -> tuple[Values, Values]:
        with in_double_precision():
            key = np.array([0, library_seed(rng)], dtype=np.uint32)
            truth, observed, faults = jax.device_get(self._draw(key))
        for fault, message in _REFUSALS.items():
            if names := [name for name, found in faults[fault].items() if found]:
                raise SBCError(message.format(quoted(names)))
        return {name: truth[name] for name in self._truth}, self._placeholders | observed

    def _find_sources(self, trace: Trace) -> dict[str, Source]:
        observed = observed_sites(trace)
        sources = sources_of(self._model, self._arguments, values_of(observed))
        for name, site in latent_sites(trace).items():
            if self._arguments.get(name, 0) is None:
                if not site["fn"].batch_shape and not site["cond_indep_stack"]:
                    raise SBCError(
                        f'The site "{name}" has no plate, so only observed data give its size. '
                        f'Pass a placeholder of that size, as in data={{"{name}": np.zeros(10)}}.'
                    )
                sources[name] = Source(name)
        if not sources:
            raise SBCError(
                f"None of the sites {quoted(sites_of(trace))} is observed. Pass the model's "
                "arguments in `data`, with a placeholder for each observed one."
            )
        if not any(np.any(_unmasked(trace[name]["fn"], trace[name]["value"])) for name in sources):
            raise SBCError(
                f"All that the model observes, at {quoted(sources)}, is masked, so a fit would "
                "ignore the data. Check the mask, and any placeholder that it is computed from."
            )
        return sources

    def _checked_draw(self, key: Any) -> tuple[Values, Values, dict[str, Values]]:
        model = functools.partial(self._model, **self._data)
        drawn = sites_of(trace_of(model, key, substitute_fn=_redraw))
        latent = {name: site for name, site in drawn.items() if name not in self._sources}
        observed: Values = {}
        for name, source in self._sources.items():
            observed[source.item] = source.write(drawn[name]["value"], self._arguments | observed)

        fitted = trace_of(with_data(self._model, self._data | observed), data=values_of(latent))
        faults = {
            "masked": {n: ~jnp.all(_unmasked(s["fn"], s["value"])) for n, s in latent.items()},
            "outside": {name: _outside_support(site) for name, site in latent.items()},
            "changed": {
                name: _differ(drawn.get(name), fitted.get(name))
                for name in drawn | sites_of(fitted)
            },
        }
        return {name: fitted[name]["value"] for name in self._truth}, observed, faults


def _defaults(model: ModelFunction) -> Values:
    parameters = inspect.signature(model).parameters
    return {name: p.default for name, p in parameters.items() if p.default is not p.empty}


def _redraw(site: Site) -> Any:
    """A draw in place of a given value. Unlike other handlers, ``substitute`` reaches into scans.

    A masked observation keeps its placeholder, since the model gives it no distribution.
    """
    if site["type"] != "sample" or site["value"] is None:
        return None
    distribution, shape = site["fn"], np.shape(site["value"])
    rows = shape[: len(shape) - distribution.event_dim]
    site["fn"] = distribution.expand(np.broadcast_shapes(rows, distribution.batch_shape))
    value = site["fn"].sample(numpyro.prng_key())
    unmasked = _unmasked(distribution, value)
    return value if unmasked is True else jnp.where(unmasked, value, site["value"])


def _unmasked(distribution: Any, value: Any) -> Any:
    """Which elements of the value count toward the density."""
    unmasked = True
    for layer in layers(distribution):
        if isinstance(layer, dist.MaskedDistribution):
            with numpyro.validation_enabled(False):  # a masked placeholder may be NaN
                counts = (layer.log_prob(value) != 0) | (layer.base_dist.log_prob(value) == 0)
            unmasked &= counts.reshape(counts.shape + (1,) * layer.event_dim)
    return unmasked


def _outside_support(site: Site) -> Any:
    """A draw that only rounded onto a bound is inside after a small step toward the middle."""
    support, value = site["fn"].support, site["value"]
    inside = support(value)
    with suppress(NotImplementedError):
        inward = support.feasible_like(value) - value
        for step in (1e-16, 1e-9):
            inside |= support(value + step * inward)
    return ~jnp.all(inside) & jnp.isfinite(value).all()


def _differ(first: Site | None, second: Site | None) -> Any:
    """Whether two runs disagree on a site's value or density."""
    if first is None or second is None or np.shape(first["value"]) != np.shape(second["value"]):
        return True
    densities = [site["fn"].log_prob(first["value"]) for site in (first, second)]
    if np.shape(densities[0]) != np.shape(densities[1]):
        return True
    close = functools.partial(jnp.allclose, rtol=1e-6, atol=1e-6, equal_nan=True)
    return ~(close(first["value"], second["value"]) & close(*densities))


def _refuse_improper(site: Site) -> None:
    if any(isinstance(layer, dist.ImproperUniform) for layer in layers(site.get("fn"))):
        raise improper_prior([site["name"]])


def _refuse_weights(trace: Trace) -> None:
    """Factors and scales change the density, and leave the draws as they were."""
    for name, site in sites_of(trace).items():
        if is_factor(site):
            ignored = f'the factor "{name}"'
        elif site["scale"] is not None and np.any(site["scale"] != 1):
            ignored = f'the weight that `scale` or a subsampling plate puts on "{name}"'
        else:
            continue
        raise NotThePrior(f"it ignores {ignored}", "Write a generator that draws from the prior.")
