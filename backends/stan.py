"""Stan's NUTS inside the worker's process, with no C++ toolchain."""

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from sbcray.backends.fits import nuts_fit, true_density
from sbcray.backends.mcmc import Budget, library_seed
from sbcray.backends.stan_backend import STAN_STATS, StanBackend
from sbcray.backends.stanli_chains import resumed, scouted
from sbcray.backends.stanli_engine import Engine
from sbcray.execution.output import native_output
from sbcray.interfaces import Fit
from sbcray.values import Array, Values

_MORE_DRAWS = 800, 2400  # each triples the chains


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
            self._runs = [model.sample(warmup=budget.warmup, samples=budget.draws, **settings)]
        self._log = output.text()
        return self._fit()

    def refits(self, data: Values, rng: np.random.Generator) -> Iterator[Fit]:
        """The first chains go on, in place of the middle budget, where they can."""
        first, *later = self.budgets
        # Going on takes a new seed, under which transformed data would be drawn anew.
        for draws in _MORE_DRAWS if self.hurries(first) and not self.program.draws_data else ():
            with native_output() as output:
                if not (resume := resumed(self._model, self.parameters(), self._runs[-1])):
                    break
                settings = self._settings(first, library_seed(rng)) | resume
                self._runs.append(self._model.sample(samples=draws, **settings))
            self._log, later = self._log + output.text(), later[-1:]
            yield self._fit()
        yield from (self.sample(data, budget, library_seed(rng)) for budget in later)

    def _settings(self, budget: Budget, seed: int) -> dict[str, Any]:
        return self.options | {
            "chains": budget.chains,
            "seed": seed,
            "delta": self.target_accept or 0.8,
            "max_depth": self.max_treedepth or 10,
            "parallel_chains": self.threads,
            "refresh": 0,
        }

    def _fit(self) -> Fit:
        runs = self._runs
        draws = {name: np.hstack([run.draws(name) for run in runs]) for name in runs[0].variables}
        stats = {
            ours: np.hstack([run[theirs].reshape(run.n_chains, -1) for run in runs])
            for ours, theirs in STAN_STATS.items()
        }
        return nuts_fit(draws, stats, self.max_treedepth or 10, log=self._log)

    def log_density(self, data: Values, truth: Values, fit: Fit) -> tuple[float, Array] | None:
        if (point := self.true_parameters(truth, fit)) is None:
            return None
        with native_output():
            return true_density(point, fit, self._density), fit.sample_stats["lp"]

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
