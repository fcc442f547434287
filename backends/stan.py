"""Stan's NUTS inside the worker's process, with no C++ toolchain."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from sbcray.backends import stanli_chains
from sbcray.backends.fits import true_density
from sbcray.backends.mcmc import Budget
from sbcray.backends.stan_backend import Run, StanBackend
from sbcray.backends.stan_start import with_culprit
from sbcray.backends.stanli_engine import Engine, Model
from sbcray.execution.output import native_output
from sbcray.interfaces import Fit
from sbcray.values import Array, Values, copied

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
    _cached: tuple[Values, int, Model] | None = None

    def prepare(self) -> None:
        import stanli

        super().prepare()
        known = set(inspect.signature(stanli.Model.sample).parameters) - {"self", "refresh"}
        self.check_options(sorted(known), "stanli's sampler")
        self.engine = Engine(self.program)
        self._cached = None

    def sample(self, data: Values, budget: Budget, seed: int) -> Fit:
        inits = self.initial_values(data)

        def chains(model: Model) -> Run:
            settings = self._settings(budget, seed) | {"inits": _start(model, inits)}
            if self.adapts_metric_early(budget) and model.size:
                settings |= stanli_chains.pilot_settings(model, **settings)
            return stanli_chains.run_chains(model, **settings)

        try:
            self.runs = [self._run(chains, data, seed)]
        except RuntimeError as error:
            if "initialization failed" in str(error):
                with native_output():
                    error.args = (with_culprit(str(error), self.program, data, inits),)
            raise
        fit = self.fit_of(self.runs)
        return SeededFit(**vars(fit), seed=seed) if self.program.draws_data else fit

    def continue_run(self, run: Run, data: Values, budget: Budget, seed: int) -> Run | None:
        with native_output():
            tuned = stanli_chains.continuing_settings(self._model(data, seed), run)
        if tuned is None:
            return None
        settings = self._settings(budget, seed) | tuned
        return self._run(partial(stanli_chains.run_chains, **settings), data, seed)

    def _run(self, chains: Callable[[Model], Run], data: Values, seed: int) -> Run:
        """Where an error in generated quantities cost draws, the chains run again without them."""
        with native_output() as output:
            model = self._model(data, seed)
            run = chains(model)
            lost = stanli_chains.lost_draws(model, run)
            if lost:
                whole = chains(self.engine.without("generated quantities").bound(data, seed))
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

    def _model(self, data: Values, seed: int) -> Model:
        """Binding large data costs as much as a short fit, so the last model is kept."""
        items = {name: data[name] for name in self.program.declared("data") if name in data}
        if self._cached:
            last_items, last_seed, model = self._cached
            if _identical(items, last_items) and (seed == last_seed or not self.program.draws_data):
                return model
        model = self.engine.bound(data, seed)
        self._cached = copied(items), seed, model
        return model

    def log_density(self, data: Values, truth: Values, fit: Fit) -> tuple[float, Array] | None:
        point = self.true_parameters(truth, fit)
        if point is None or (self.program.draws_data and not isinstance(fit, SeededFit)):
            return None
        with native_output():
            model = self._model(data, fit.seed if isinstance(fit, SeededFit) else 1)
            density = true_density(point, fit, partial(_density, model))
        return None if density is None else (density, fit.sample_stats["lp"])


def _identical(first: Values, second: Values) -> bool:
    same_names = first.keys() == second.keys()
    return same_names and all(np.array_equal(first[name], second[name]) for name in first)


def _density(model: Model, point: Values) -> float | None:
    try:
        position = model.position({name: np.asarray(value, float) for name, value in point.items()})
    except ValueError:  # a constraint is broken
        return -np.inf
    return model.density(position)


def _start(model: Model, inits: Values | None) -> Array | None:
    try:
        return None if inits is None else model.position(inits)
    except ValueError as error:
        raise ValueError(
            f"inits must give every parameter a value in its support: {error}"
        ) from None
