"""NumPyro's NUTS, jitted once per worker."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sbcray.backends.fits import nuts_fit, true_density, true_point
from sbcray.backends.mcmc import MCMC, Budget, without_none
from sbcray.backends.numpyro_faults import fault_in
from sbcray.backends.numpyro_model import LIBRARIES, Model, in_double_precision, trace_of
from sbcray.backends.numpyro_programs import Programs
from sbcray.errors import SBCError
from sbcray.extras import require
from sbcray.fingerprint import fingerprint
from sbcray.interfaces import Fit
from sbcray.values import Array, Values


class NumPyro(MCMC):
    """A NumPyro model. Data items name its arguments, or its sample sites.

    JAX compiles again for each new shape of the data, and each new value of an argument that
    is a whole number, or that the model hands to NumPy. Discrete sites are summed out, not ranked.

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
        self._programs = Programs(self.model)

    def parameters(self) -> list[str]:
        return self._latent

    def sample(self, data: Values, budget: Budget, seed: int) -> Fit:
        import jax

        program, inits = self._programs.for_data(data), self.initial_values(data) or {}
        self._latent = program.parameters
        with in_double_precision():
            keys = np.asarray(jax.random.split(jax.random.PRNGKey(seed), budget.chains))
        lengths = budget.warmup, budget.draws
        chains = [program.call(self._chain, lengths, data, key, inits) for key in keys]
        draws, stats = jax.tree.map(lambda *each: np.stack(each), *chains)
        if not np.isfinite(stats["potential_energy"]).all():
            cause = fault_in(self.model, data, program.plan.inputs, inits)
            raise RuntimeError(
                f"The model's density is not finite at any starting point that was tried. {cause}"
            )
        stats |= {"tree_depth": np.log2(stats["num_steps"] + 1), "lp": -stats["potential_energy"]}
        names = [*program.parameters, *draws]  # JAX sorts them
        ordered = {name: draws[name] for name in names if name not in program.summed_out}
        return nuts_fit(ordered, stats, self.max_treedepth or 10, summed_out=program.summed_out)

    def log_density(self, data: Values, truth: Values, fit: Fit) -> tuple[float, Array] | None:
        program = self._programs.for_data(data)
        if (point := true_point(program.parameters, truth, fit)) is None:
            return None

        def density(at: Values) -> float:
            at = {name: np.asarray(value, float) for name, value in at.items()}
            return float(program.call(_log_density, (bool(program.summed_out),), data, at))

        found = true_density(point, fit, density)
        return None if found is None else (found, fit.sample_stats["lp"])

    def _chain(self, warmup: int, draws: int, model: Model, key: Any, inits: Values) -> Any:
        from numpyro import infer

        common = {"target_accept_prob": self.target_accept, "max_tree_depth": self.max_treedepth}
        start = {"init_strategy": infer.init_to_value(values=inits)} if inits else {}
        kernel = infer.NUTS(model, **without_none(common) | start | self.options)
        mcmc = infer.MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
        mcmc.run(key, extra_fields=("diverging", "num_steps", "energy", "potential_energy"))
        return mcmc.get_samples(), mcmc.get_extra_fields()


def _log_density(sums_out: bool, model: Model, point: Values) -> Any:
    """As NUTS has it, with the Jacobian. Minus infinity outside the support."""
    import jax
    from numpyro import handlers
    from numpyro.infer import util

    unconstrained = util.unconstrain_fn(handlers.seed(model, 0), (), {}, point)
    if sums_out:
        energy = util.initialize_model(jax.random.key(0), model).potential_fn(unconstrained)
    else:
        energy = util.potential_energy(model, (), {}, unconstrained)
    # Unconstraining would take weights that sum to 2 for a simplex, and never look at the last.
    sites = trace_of(model, data=point)
    inside = [jax.numpy.all(sites[name]["fn"].support(value)) for name, value in point.items()]
    return jax.numpy.where(jax.numpy.array(inside).all(), -energy, -np.inf)
