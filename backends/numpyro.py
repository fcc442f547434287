"""NumPyro's NUTS, jitted once per worker."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from sbcray.backends.fits import nuts_fit, true_density, true_point
from sbcray.backends.mcmc import MCMC, Budget, without_none
from sbcray.backends.numpyro_model import (
    LIBRARIES,
    arguments_of,
    in_double_precision,
    is_factor,
    is_static,
    sample_sites,
)
from sbcray.errors import SBCError, quoted
from sbcray.extras import require
from sbcray.fingerprint import fingerprint
from sbcray.interfaces import Fit
from sbcray.values import Array, Values

Static = tuple[tuple[str, Any], ...]


class NumPyro(MCMC):
    """A NumPyro model. Data items name its arguments, or its sample sites.

    JAX compiles again for each new shape of the data, and each new value of a whole-number item.

    Args:
        model: The model function.
        settings: Those of `MCMC`. The rest go to NumPyro's ``NUTS``.
    """

    libraries = LIBRARIES

    def __init__(self, model: Callable[..., Any], **settings: Any) -> None:
        require("numpyro", extra="numpyro")
        super().__init__(**settings)
        if not callable(model):
            raise SBCError(f"A NumPyro model is a function, but this is {model!r:.80}.")
        self.model = model
        self._latent: list[str] = []

    def fingerprint(self) -> str:
        return fingerprint(type(self), self.model, self.settings())

    def describe(self) -> dict[str, Any]:
        return self.settings()

    def setup(self) -> None:
        import jax

        self._chain = jax.jit(self._traced_chain, static_argnums=(0, 1, 2))
        self._density = jax.jit(self._traced_density, static_argnums=0)

    def parameters(self) -> list[str]:
        return self._latent

    def sample(self, data: Values, budget: Budget, seed: int) -> Fit:
        import jax

        static, arrays = _split(data)
        inits = self.initial_values(data) or {}
        with in_double_precision():
            keys = np.asarray(jax.random.split(jax.random.PRNGKey(seed), budget.chains))
            chains = [
                self._chain(budget.warmup, budget.draws, static, key, arrays, inits) for key in keys
            ]
            draws, stats = jax.tree.map(lambda *each: np.stack(each), *chains)
        if not np.isfinite(stats["potential_energy"]).all():
            raise RuntimeError(
                "The model's density is not finite at any starting point that was tried."
            )
        stats |= {"tree_depth": np.log2(stats["num_steps"] + 1), "lp": -stats["potential_energy"]}
        ordered = {name: draws[name] for name in [*self._latent, *draws]}  # JAX sorts them
        return nuts_fit(ordered, stats, self.max_treedepth or 10)

    def log_density(self, data: Values, truth: Values, fit: Fit) -> tuple[float, Array] | None:
        if (point := true_point(self._latent, truth, fit)) is None:
            return None
        point = {name: value.astype(float) for name, value in point.items()}
        with in_double_precision():
            density = true_density(point, fit, lambda at: float(self._density(*_split(data), at)))
        return None if density is None else (density, fit.sample_stats["lp"])

    def _traced_chain(
        self, warmup: int, draws: int, static: Static, key: Any, arrays: Values, inits: Values
    ) -> Any:
        from numpyro import infer

        common = {"target_accept_prob": self.target_accept, "max_tree_depth": self.max_treedepth}
        start = {"init_strategy": infer.init_to_value(values=inits)} if inits else {}
        kernel = infer.NUTS(
            self._given(static, arrays), **without_none(common) | start | self.options
        )
        mcmc = infer.MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
        mcmc.run(key, extra_fields=("diverging", "num_steps", "energy", "potential_energy"))
        return mcmc.get_samples(), mcmc.get_extra_fields()

    def _traced_density(self, static: Static, arrays: Values, point: Values) -> Any:
        from numpyro.infer.util import potential_energy, unconstrain_fn

        model = self._given(static, arrays)
        return -potential_energy(model, (), {}, unconstrain_fn(model, (), {}, point))

    def _given(self, static: Static, arrays: Values) -> Callable[[], Any]:
        """The model with this data in it. Runs when JAX traces, so once for each shape."""
        import jax
        from numpyro import handlers

        data = dict(static) | arrays
        arguments = arguments_of(self.model, data)
        sites = {name: value for name, value in arrays.items() if name not in arguments}
        model = handlers.condition(functools.partial(self.model, **arguments), data=sites)
        starting = handlers.substitute(handlers.seed(model, 0), substitute_fn=_any_value)
        trace = sample_sites(handlers.trace(starting).get_trace())
        fixed = [
            name
            for name, site in trace.items()
            if site["is_observed"]
            and not is_factor(site)
            and not isinstance(site["value"], jax.core.Tracer)
            and not any(site["value"] is value for value in arguments.values())
        ]
        if fixed:
            raise SBCError(
                f"The model observes {quoted(fixed)} with values of its own, which no data item "
                "replaces. Name an item after the site or its argument; the data has "
                f"{quoted(data)}."
            )
        self._latent = [name for name, site in trace.items() if not site["is_observed"]]
        return model  # type: ignore[no-any-return]


def _any_value(site: dict[str, Any]) -> Any:
    """A value for a latent site, even one whose prior is improper and cannot be sampled."""
    from numpyro.infer import init_to_feasible

    return init_to_feasible(site)


def _split(data: Values) -> tuple[Static, Values]:
    static = tuple((k, v) for k, v in data.items() if is_static(v) and not np.ndim(v))
    return static, {name: value for name, value in data.items() if not is_static(value)}
