"""A NumPyro model's sample sites, with what each reads and where it is written."""

import traceback
from dataclasses import replace
from typing import Any

import numpy as np

from sbcray.backends.numpyro.library import handlers, provenance
from sbcray.backends.numpyro.programs import Program
from sbcray.backends.numpyro.sites import (
    ModelFunction,
    Site,
    as_jax,
    feasible_trace,
    is_factor,
    latent_sites,
    sites_of,
    trace_of,
    tracing,
    values_of,
    with_data,
)
from sbcray.model import Source, Statement
from sbcray.usercode.local_code import source_among
from sbcray.values import Values


def statements_of(model: ModelFunction, program: Program, data: Values) -> list[Statement]:
    """In the order of the density's terms. None where sites are summed out, which mixes them."""
    if program.summed_out:
        return []
    # JAX cannot follow an item that the model hands to NumPy, so any site may read it.
    untraced = frozenset(k for k in data if k not in program.plan.inputs and np.ndim(data[k]))
    statements = []
    for name, own in traced_statements(model, program, data).items():
        variates = own.variates or (frozenset() if name in program.factors else untraced)
        statements.append(replace(own, variates=variates, reads=own.reads | untraced))
    return statements


def traced_statements(model: ModelFunction, program: Program, data: Values) -> dict[str, Statement]:
    """For each site, with those of the parameters and data that JAX can follow."""
    sources: dict[str, Source] = {}
    inputs = {name: data[name] for name in program.plan.inputs}

    def note_source(site: Site) -> None:
        name = site.get("name", "")
        sources.setdefault(name, Source(*source_among(traceback.extract_stack(), name)))

    def values_and_densities(**given: Any) -> Values:
        bound = with_data(model, data | {name: given[name] for name in inputs})
        sites = sites_of(trace_of(bound, data={name: given[name] for name in point}))
        return {name: (s["value"], s["fn"].log_prob(s["value"])) for name, s in sites.items()}

    with tracing():
        noted = handlers.substitute(
            with_data(model, as_jax(data, inputs)), substitute_fn=note_source
        )
        sites = sites_of(feasible_trace(noted))
        point = values_of(latent_sites(sites))
        read = provenance.eval_provenance(values_and_densities, **point, **inputs)
    statements = {}
    for name, site in sites.items():
        of_value, of_density = read[name]
        variates = frozenset() if is_factor(site) else frozenset(of_value)
        source = sources.get(name, Source(None, None, name))
        statements[name] = Statement(source, variates, frozenset(of_density) | variates)
    return statements
