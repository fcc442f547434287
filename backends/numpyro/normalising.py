"""Which of a NumPyro model's priors have mass 1 as they stand, and a model of the others."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sbcray.backends.evidence.priors import Prior, function_of, improper
from sbcray.backends.numpyro.library import dist, handlers, infer
from sbcray.backends.numpyro.programs import Program
from sbcray.backends.numpyro.sites import (
    ModelFunction,
    Site,
    Trace,
    as_jax,
    is_factor,
    is_numeric,
    latent_sites,
    layers,
    observed_sites,
    sites_of,
    tracing,
    with_data,
)
from sbcray.backends.numpyro.statements import traced_statements
from sbcray.model import Density, Normalised
from sbcray.usercode.fingerprint import fingerprint
from sbcray.values import Values


class Normaliser:
    """For all the data sets that share a program. `data` is any one of them."""

    def __init__(self, model: ModelFunction, program: Program, data: Values) -> None:
        self._model, self._inputs = model, program.plan.inputs
        self._rests: dict[str, ModelFunction] = {}
        statements = traced_statements(model, program, data)
        with tracing():
            sites = self._sites(data)
            untraced = self._untraced_reads(sites, data)
            latent, observed = latent_sites(sites), observed_sites(sites)
            normalised = [name for name, site in latent.items() if _is_normalised(site)]
        for name, own in statements.items():
            variates = own.variates | {name} if name in latent else own.variates
            if name in observed and not variates:
                variates = untraced[name]
            reads = own.reads | variates | untraced[name]
            statements[name] = replace(own, variates=variates, reads=reads)
        prior = Prior(list(statements.values()), latent)
        rest = prior.rest(normalised)
        for name in rest.parameters:
            if len(prior.of(name)) == 1 and name not in prior.hidden and _is_endless(sites[name]):
                raise improper([name])
        self._kept = [list(statements)[index] for index in prior.with_constants(rest)]
        self._others = statements.keys() - self._kept
        self._reads = {item for name in self._kept for item in statements[name].reads}
        self._responses = _responses(prior, observed, data)

    def __call__(self, density: Density, data: Values) -> Normalised:
        if not self._kept:
            return Normalised(density, self._responses)
        key = fingerprint({name: data[name] for name in sorted(self._reads & data.keys())})
        rest = partial(_without, self._others, self._model, self._inputs, data)
        return Normalised(density, self._responses, self._rests.setdefault(key, rest))

    def _sites(self, data: Values) -> Trace:
        """At one point of no special kind, as far as the model gets with these data."""
        model = handlers.seed(with_data(self._model, as_jax(data, self._inputs)), 0)
        traced = handlers.trace(handlers.substitute(model, substitute_fn=infer.init_to_uniform))
        with suppress(Exception):
            traced()
        return sites_of(traced.trace)

    def _untraced_reads(self, sites: Trace, data: Values) -> dict[str, frozenset[str]]:
        """The items that JAX cannot follow, and that change each factor or observed value."""
        given = {name: _given(site) for name, site in sites.items() if site["is_observed"]}
        reads = dict.fromkeys(sites, frozenset[str]())
        for item in (k for k in data if k not in self._inputs and is_numeric(data[k])):
            moved = self._sites(data | {item: data[item] + 1})
            for name, value in given.items():
                if name in moved:
                    is_read = not np.array_equal(value, _given(moved[name]), equal_nan=True)
                else:  # the model failed first, and a factor must not pass for a prior unseen
                    is_read = is_factor(sites[name])
                reads[name] |= {item} if is_read else set()
        return reads


def _given(site: Site) -> Any:
    return site["fn"].log_factor if is_factor(site) else site["value"]


def _responses(prior: Prior, observed: Trace, data: Values) -> frozenset[str]:
    def is_plain(item: str) -> bool:
        return any(np.isin(site["value"], data[item]).all() for site in observed.values())

    return frozenset(
        item if prior.has_jacobian or is_plain(item) else function_of(item)
        for item in prior.responses
    )


def _is_normalised(site: Site) -> bool:
    """A distribution of the user's own, or one whose support was narrowed, may not be."""
    for layer in layers(site["fn"]):
        is_stock = type(layer).__module__.startswith("numpyro.") and "support" not in vars(layer)
        if not is_stock or isinstance(layer, dist.ImproperUniform | dist.MaskedDistribution):
            return False
    return site["scale"] is None


def _is_endless(site: Site) -> bool:
    """Whether it is flat, on a support that has no two ends."""
    if not any(isinstance(layer, dist.ImproperUniform) for layer in layers(site["fn"])):
        return False
    transform = dist.biject_to(site["fn"].support)
    far = np.full(transform.inverse_shape(np.shape(site["value"])), 30.0)
    return bool(np.sum(transform.log_abs_det_jacobian(far, transform(far))) >= 0)


def _without(names: set[str], model: ModelFunction, inputs: list[str], data: Values) -> None:
    """The model without these sites. No other reads them, so any value does for them."""

    def is_hidden(site: Site) -> bool:
        return site["type"] == "deterministic" or (
            site["type"] == "sample" and site["name"] in names
        )

    def fixed(site: Site) -> Any:
        return infer.init_to_feasible(site) if is_hidden(site) else None

    seeded = handlers.seed(with_data(model, as_jax(data, inputs)), 0)
    handlers.block(handlers.substitute(seeded, substitute_fn=fixed), is_hidden)()
