"""Forward sampling of a NumPyro model."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from sbcray.backends.mcmc import library_seed
from sbcray.backends.numpyro_model import (
    argument_behind,
    in_double_precision,
    is_factor,
    sample_sites,
)
from sbcray.errors import SBCError, quoted
from sbcray.values import Values


class Forward:
    """`data` holds the model's arguments. Observed values among them are placeholders."""

    def __init__(self, model: Callable[..., Any], data: Values) -> None:
        import jax
        from numpyro import handlers

        self._model, self._data = model, data
        parameters = inspect.signature(model).parameters
        given = {
            name: p.default for name, p in parameters.items() if p.default is not p.empty
        } | data
        with in_double_precision():
            bound = functools.partial(model, **data)
            sites = self._trace(handlers.seed(handlers.substitute(bound, substitute_fn=_proper), 0))
        if factors := [name for name, site in sample_sites(sites).items() if is_factor(site)]:
            raise SBCError(
                "Forward sampling is not this model's prior: it ignores the factor "
                f"{quoted(factors)}. Write a generator that draws from the real prior."
            )
        self._items: dict[str, str] = {}  # each observed site's data item
        self._batch: dict[str, tuple[int, ...]] = {}
        for name, site in sample_sites(sites).items():
            if site["is_observed"]:
                self._items[name] = argument_behind(site, given) or name
                rows = np.shape(site["value"])
                self._batch[name] = np.broadcast_shapes(
                    rows[: len(rows) - site["fn"].event_dim], site["fn"].batch_shape
                )
            elif given.get(name, 0) is None:
                if not site["fn"].batch_shape and not site["cond_indep_stack"]:
                    raise SBCError(
                        f'The site "{name}" has no plate, so only observed data give its size. '
                        f'Pass a placeholder of that size, as in data={{"{name}": np.zeros(10)}}.'
                    )
                self._items[name] = name
        if not self._items:
            raise SBCError(
                f"None of the sites {quoted(sample_sites(sites))} is observed. Pass the model's "
                "arguments in `data`, with a placeholder for each observed one."
            )
        self._truth = [
            n
            for n, s in sites.items()
            if s["type"] in ("sample", "deterministic") and n not in self._items
        ]
        self._draw = jax.jit(self._traced_draw)

    def draw(self, rng: np.random.Generator) -> tuple[Values, Values]:
        with in_double_precision():
            values = self._draw(np.array([0, library_seed(rng)], dtype=np.uint32))
            truth, observed = ({k: np.asarray(v) for k, v in part.items()} for part in values)
        return {name: truth[name] for name in self._truth}, self._data | observed

    def _traced_draw(self, key: Any) -> tuple[Values, Values]:
        from numpyro import handlers
        from numpyro.primitives import Messenger

        batch = self._batch

        class Unobserve(Messenger):  # type: ignore[misc]
            def process_message(self, site: dict[str, Any]) -> None:
                if site["type"] == "sample" and site["name"] in batch:
                    full = site["fn"].expand(
                        np.broadcast_shapes(batch[site["name"]], site["fn"].batch_shape)
                    )
                    site.update(fn=full, value=None, is_observed=False)

        sites = self._trace(
            handlers.seed(Unobserve(functools.partial(self._model, **self._data)), key)
        )
        drawn = {name: sites[name]["value"] for name in sample_sites(sites)}
        observed = {item: drawn[name] for name, item in self._items.items()}
        # Again with the new data as arguments, for the deterministic sites that read them.
        arguments = {
            k: v for k, v in observed.items() if k in inspect.signature(self._model).parameters
        }
        sites = self._trace(
            handlers.substitute(
                functools.partial(self._model, **self._data | arguments), data=drawn
            )
        )
        return {name: sites[name]["value"] for name in self._truth}, observed

    @staticmethod
    def _trace(model: Callable[[], Any]) -> dict[str, Any]:
        from numpyro import handlers

        return dict(handlers.trace(model).get_trace())


def _proper(site: dict[str, Any]) -> None:
    distribution = getattr(site.get("fn"), "base_dist", site.get("fn"))
    if type(distribution).__name__ == "ImproperUniform":
        raise SBCError(
            f'"{site["name"]}" has an improper prior, so no truth can be drawn from it. '
            "Give it a proper prior."
        )
