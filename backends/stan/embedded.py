"""Stan's NUTS inside the worker's process, with no C++ toolchain."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

from sbcray.backends.budgets import SHORT, Budget
from sbcray.backends.fits import log_densities
from sbcray.backends.stan import chains as stanli_chains
from sbcray.backends.stan.backend import Run, StanBackend
from sbcray.backends.stan.engine import Bound
from sbcray.backends.stan.start import name_culprit
from sbcray.backends.stan.warm_up import warmed_settings
from sbcray.interfaces import Fit
from sbcray.usercode.output import native_output
from sbcray.values import Array, Values

_LOST = "Generated quantities raised an error at some draws, and are NaN there. CmdStan says why.\n"


@dataclass(eq=False)
class SeededFit(Fit):
    """The fit of a program whose transformed data are random, with the seed that drew them."""

    seed: int = 1


class Stan(StanBackend):
    """Stan's NUTS through stanli. The default for Stan programs.

    Args:
        model: The path of a Stan file, or its text.
        include_paths: Folders for ``#include``, searched before the file's own.
        settings: Those of `MCMC`. The rest go to stanli's ``Model.sample``.
    """

    libraries = ("stanli",)
    automatic_budgets = SHORT["Stan"]

    def prepare(self) -> None:
        import stanli

        super().prepare()
        known = set(inspect.signature(stanli.Model.sample).parameters) - {"self", "refresh"}
        self.check_options(sorted(known), "stanli's sampler")
        self._engine = self._model.engine  # so that stanc's errors come now

    def sample(self, data: Values, budget: Budget, seed: int) -> Fit:
        inits = self.initial_values(data)

        def chains(model: Bound) -> Run:
            settings = self._settings(budget, seed)
            settings["inits"] = _start(model, inits)
            if self.adapts_metric_early(budget) and model.size:
                settings |= warmed_settings(model, **settings)
            return stanli_chains.run_chains(model, **settings)

        try:
            self.runs = [self._run(chains, data, seed)]
        except RuntimeError as error:
            if "initialization failed" in str(error):
                name_culprit(error, self.program, data, inits)
            raise
        fit = self.fit_of(self.runs)
        return SeededFit(**vars(fit), seed=seed) if self.program.draws_data else fit

    def continue_run(self, run: Run, data: Values, budget: Budget, seed: int) -> Run | None:
        with native_output():
            tuned = stanli_chains.continuing_settings(self._model.bound(data, seed), run)
        if tuned is None:
            return None
        settings = self._settings(budget, seed) | tuned
        return self._run(partial(stanli_chains.run_chains, **settings), data, seed)

    def _run(self, chains: Callable[[Bound], Run], data: Values, seed: int) -> Run:
        """Where an error in generated quantities cost draws, the chains run again without them."""
        with native_output() as output:
            model = self._model.bound(data, seed)
            run = chains(model)
            lost = stanli_chains.lost_draws(model, run)
            if lost:
                whole = chains(self._engine.without("generated quantities").bound(data, seed))
                # Under other seeds, random transformed data would make another model.
                seeds = () if self.program.draws_data else count(seed + 1)
                run = stanli_chains.with_generated_quantities(whole, run, model, seeds)
        return replace(run, log=model.log + output.text() + _LOST * lost)

    def _settings(self, budget: Budget, seed: int) -> dict[str, Any]:
        return self.options | {
            "chains": budget.chains,
            "warmup": budget.warmup,
            "samples": budget.draws,
            "seed": seed,
            "delta": self.target_accept or 0.8,
            "max_depth": self.max_treedepth or 10,
            "parallel_chains": self.threads,
        }

    def log_density(self, data: Values, truth: Values, fit: Fit) -> tuple[float, Array] | None:
        if self.program.draws_data and not isinstance(fit, SeededFit):
            return None
        with native_output():
            return log_densities(self._model, data, truth, fit, getattr(fit, "seed", 1))


def _start(model: Bound, inits: Values | None) -> Array | None:
    try:
        return None if inits is None else model.unconstrained(inits)
    except ValueError as error:
        raise ValueError(
            f"inits must give every parameter a value in its support: {error}"
        ) from None
