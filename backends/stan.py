"""Stan's NUTS inside the worker's process, with no C++ toolchain."""

import inspect
from dataclasses import replace
from typing import Any

import numpy as np

from sbcray.backends.fits import true_density
from sbcray.backends.mcmc import Budget
from sbcray.backends.stan_backend import Run, StanBackend
from sbcray.backends.stanli_chains import resumed, sampled, scouted
from sbcray.backends.stanli_engine import Engine
from sbcray.execution.output import native_output
from sbcray.interfaces import Fit
from sbcray.values import Array, Values


class Stan(StanBackend):
    """Stan's NUTS through stanli. The default for Stan programs.

    Args:
        model: The path of a Stan file, or its text.
        include_paths: Folders for ``#include``, searched before the file's own.
        settings: Those of `MCMC`. The rest go to stanli's ``Model.sample``.
    """

    libraries = ("stanli",)

    def prepare(self) -> None:
        import stanli

        super().prepare()
        known = set(inspect.signature(stanli.Model.sample).parameters) - {"self", "refresh"}
        self.check_options(sorted(known), "stanli's sampler")
        self.engine = Engine(self.program)

    def sample(self, data: Values, budget: Budget, seed: int) -> Fit:
        inits = self.initial_values(data)
        with native_output() as output:
            self._model = model = self.engine.bound(data, seed)
            start = None if inits is None else _start(model, inits)
            settings = self._settings(budget, seed) | {"inits": start}
            if self.hurries(budget) and model.n_unconstrained:
                settings = scouted(model, self.parameters(), **settings)
            run = sampled(model, warmup=budget.warmup, samples=budget.draws, **settings)
        self.runs = [replace(run, log=output.text())]
        return self.joined()

    def go_on(self, data: Values, budget: Budget, seed: int) -> Run | None:
        with native_output() as output:
            if not (tuned := resumed(self._model, self.parameters(), self.runs[-1])):
                return None
            settings = self._settings(budget, seed) | tuned
            run = sampled(self._model, warmup=0, samples=budget.draws, **settings)
        return replace(run, log=output.text())

    def _settings(self, budget: Budget, seed: int) -> dict[str, Any]:
        return self.options | {
            "chains": budget.chains,
            "seed": seed,
            "delta": self.target_accept or 0.8,
            "max_depth": self.max_treedepth or 10,
            "parallel_chains": self.threads,
            "refresh": 0,
        }

    def log_density(self, data: Values, truth: Values, fit: Fit) -> tuple[float, Array] | None:
        if (point := self.true_parameters(truth, fit)) is None:
            return None
        with native_output():
            density = true_density(point, fit, self._density)
        return None if density is None else (density, fit.sample_stats["lp"])

    def _density(self, point: Values) -> float:
        """By the model of the last fit, whose transformed data may have drawn random numbers."""
        try:
            position = self._model.unconstrain({k: np.asarray(v, float) for k, v in point.items()})
            return float(self._model.log_prob_grad(position)[0])
        except (ValueError, RuntimeError):  # how stanli reports a constraint or a rejection
            return -np.inf


def _start(model: Any, inits: Values) -> Array:
    try:
        return np.asarray(model.unconstrain(inits))
    except ValueError as error:
        raise ValueError(
            f"inits must give every parameter a value in its support: {error}"
        ) from None
