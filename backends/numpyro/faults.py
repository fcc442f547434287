"""Finding the site behind a failed NumPyro fit, which compiled code cannot name."""

import traceback
from collections.abc import Collection

import numpy as np

from sbcray.backends.numpyro.library import handlers, infer
from sbcray.backends.numpyro.sites import ModelFunction, Site, as_jax, sites_of, tracing, with_data
from sbcray.errors import headline, quoted
from sbcray.usercode.local_code import source_among
from sbcray.values import Values


def fault_in(model: ModelFunction, data: Values, inputs: Collection[str], inits: Values) -> str:
    """What goes wrong in one uncompiled run from a starting point; empty if nothing does."""
    start = infer.init_to_value(values=inits)
    with tracing():
        seeded = handlers.seed(with_data(model, as_jax(data, inputs)), 0)
        with handlers.trace() as trace:
            try:
                handlers.substitute(seeded, substitute_fn=start)()
            except Exception as error:
                where = f"after the site {quoted(list(trace)[-1:])}" if trace else "before any site"
                *_, code = source_among(traceback.extract_tb(error.__traceback__), "")
                statement = f", in `{code}`" if code else ""
                return f"The model raised {where}{statement}: {headline(error)}"
        return " ".join(filter(None, map(_density_fault, sites_of(trace).values())))


def _density_fault(site: Site) -> str:
    try:
        density = site["fn"].log_prob(site["value"])
    except Exception as error:
        return f'The density of the site "{site["name"]}" raised {headline(error)}'
    if np.isfinite(density).all():
        return ""
    return f'The site "{site["name"]}" has a log density of {np.sum(density)}.'
