"""NumPyro's NUTS, jitted once per worker."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from sbcray.backends.budgets import Budget
from sbcray.backends.fits import nuts_fit
from sbcray.backends.mcmc import MCMC, without_none
from sbcray.backends.numpyro.faults import fault_in
from sbcray.backends.numpyro.library import infer, jax
from sbcray.backends.numpyro.model import NumPyroModel
from sbcray.backends.numpyro.sites import ModelFunction, in_double_precision
from sbcray.errors import SBCError
from sbcray.extras import require
from sbcray.interfaces import Fit
from sbcray.usercode.fingerprint import fingerprint
from sbcray.values import Values


class NumPyro(MCMC):
    """A NumPyro model. Data items name its arguments, or its sample sites.

    JAX compiles again for each new shape of the data, and each new value of an argument that
    is a whole number, or that the model hands to NumPy. Discrete sites are summed out, not ranked.

    Args:
        model: The model function.
        settings: Those of `MCMC`. The rest go to NumPyro's ``NUTS``.
    """

    libraries = NumPyroModel.libraries

    def __init__(self, model: Callable[..., Any], **settings: Any) -> None:
        require("numpyro", extra="numpyro")
        super().__init__(**settings)
        if not callable(model):
            raise SBCError(f"A NumPyro model is a function, but this is {model!r:.80}.")
        self._model = NumPyroModel(model)
        self._latent: list[str] = []

    def as_model(self) -> NumPyroModel:
        return self._model

    def fingerprint(self) -> str:
        return fingerprint(type(self), self._model.function, self.settings())

    def describe(self) -> dict[str, Any]:
        return self.settings()

    def setup(self) -> None:
        # A copy compiles anew, as the function may have changed.
        self._model = copy.copy(self._model)

    def sampled_names(self) -> list[str]:
        return self._latent

    def sample(self, data: Values, budget: Budget, seed: int) -> Fit:
        program, inits = self._model.programs.for_data(data), self.initial_values(data) or {}
        self._latent = program.parameters
        with in_double_precision():
            keys = np.asarray(jax.random.split(jax.random.PRNGKey(seed), budget.chains))
        lengths = budget.warmup, budget.draws
        chains = [program.call(self._chain, lengths, data, key, inits) for key in keys]
        draws, stats = jax.tree.map(lambda *each: np.stack(each), *chains)
        if not np.isfinite(stats["potential_energy"]).all():
            cause = fault_in(self._model.function, data, program.plan.inputs, inits)
            raise RuntimeError(
                f"The model's density is not finite at any starting point that was tried. {cause}"
            )
        stats |= {"tree_depth": np.log2(stats["num_steps"] + 1), "lp": -stats["potential_energy"]}
        names = [*program.parameters, *draws]  # JAX sorts them
        ordered = {name: draws[name] for name in names if name not in program.summed_out}
        return nuts_fit(ordered, stats, self.max_treedepth or 10, summed_out=program.summed_out)

    def _chain(self, warmup: int, draws: int, model: ModelFunction, key: Any, inits: Values) -> Any:
        common = {"target_accept_prob": self.target_accept, "max_tree_depth": self.max_treedepth}
        start = {"init_strategy": infer.init_to_value(values=inits)} if inits else {}
        kernel = infer.NUTS(model, **without_none(common) | start | self.options)
        mcmc = infer.MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
        mcmc.run(key, extra_fields=("diverging", "num_steps", "energy", "potential_energy"))
        return mcmc.get_samples(), mcmc.get_extra_fields()
