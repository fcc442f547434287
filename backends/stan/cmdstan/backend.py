"""CmdStan's samplers and approximations."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sbcray.backends.budgets import SHORT, Budget
from sbcray.backends.fits import best_draw, copies_adjacent, true_density, true_point
from sbcray.backends.mcmc import CHAINS_ONLY
from sbcray.backends.stan.backend import Run, StanBackend, program_outputs
from sbcray.backends.stan.cmdstan import build, inputs
from sbcray.backends.stan.cmdstan.calls import Calls
from sbcray.backends.stan.cmdstan.commands import inverse_metrics, known_options
from sbcray.backends.stan.data import stan_json, with_empty_arrays
from sbcray.backends.stan.start import name_culprit
from sbcray.errors import SBCError, quoted
from sbcray.interfaces import Fit
from sbcray.values import Array, Values

# Our name for each method, and CmdStan's.
_METHODS = {
    "sample": "sample",
    "pathfinder": "pathfinder",
    "laplace": "laplace",
    "meanfield": "variational",
    "fullrank": "variational",
}
_EARLY_WINDOWS = {"adapt_init_phase": 10, "adapt_metric_window": 10, "adapt_step_size": 30}


class CmdStan(StanBackend):
    """A Stan program compiled by CmdStan, once per node.

    Args:
        model: The path of a Stan file, or its text.
        method: "sample" for NUTS; or "pathfinder", "laplace", or ADVI's "meanfield" or "fullrank".
        stanc_options, cpp_options: For the compilers, as cmdstanpy takes them.
        settings: `include_paths` and those of `MCMC`. The rest are the method's options, as
            cmdstanpy spells them.
    """

    libraries = ("cmdstanpy",)
    automatic_budgets = SHORT["CmdStan"]

    def __init__(
        self,
        model: str | os.PathLike[str],
        method: str = "sample",
        *,
        stanc_options: Mapping[str, Any] | None = None,
        cpp_options: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(model, **settings)
        self.require_method(method, dict.fromkeys(_METHODS, CHAINS_ONLY) | {"sample": ()})
        self.method, self.automatic = method, method == "sample"
        self.compiling = {
            "stanc_options": dict(stanc_options or {}),
            "cpp_options": dict(cpp_options or {}),
        }

    def prepare(self) -> None:
        super().prepare()
        self.check_options(known_options(_METHODS[self.method]), f"CmdStan's {self.method}")
        search = known_options("optimize")
        if unknown := sorted(set(self.options.get("opt_args") or ()) - set(search)):
            raise SBCError(f"opt_args has no option {quoted(unknown)}. It has {quoted(search)}.")
        if (metric := self.options.get("inv_metric")) is not None:
            self.options = self.options | {"inv_metric": inverse_metrics(metric)}
        self._version = build.cmdstan_version()
        build.check_syntax(self.program, self.compiling["stanc_options"])
        cpp_options = inputs.with_header_found(self.compiling["cpp_options"])
        self.compiling = self.compiling | {"cpp_options": cpp_options}
        self._own_files = inputs.files_digest(cpp_options.values())
        self._toolchain = inputs.toolchain_digest()

    def settings(self) -> dict[str, Any]:
        build = {"cmdstan": self._version, "toolchain": self._toolchain, "files": self._own_files}
        return super().settings() | self.compiling | {"method": self.method} | build

    def head_start(self) -> AbstractContextManager[None]:
        return build.compiling(self.program.text, self.compiling)

    def setup(self) -> None:
        if (version := build.cmdstan_version()) != self._version:
            raise SBCError(f"This node has CmdStan {version}, but the study uses {self._version}.")
        if inputs.files_digest(self.compiling["cpp_options"].values()) != self._own_files:
            raise SBCError(
                "The files that cpp_options name, such as USER_HEADER, are not on this node as "
                "they were when the run began. Put the same files at the same paths on every node."
            )
        self._executable = build.ready(self.program.text, self.compiling)

    def sample(self, data: Values, budget: Budget, seed: int) -> Fit:
        inits = self.initial_values(data)
        with self._calls(data) as calls:
            try:
                if self.method != "sample":
                    return self._approximation(calls, budget, seed, inits)
                starts = [] if inits is None else [inits]
                self.runs = [calls.nuts(self._nuts_options(budget, seed), starts, self.threads)]
                return self.fit_of(self.runs)
            except RuntimeError as error:
                if "Rejecting initial value" in calls.log():
                    name_culprit(error, self.program, data, inits)
                raise

    def continue_run(self, run: Run, data: Values, budget: Budget, seed: int) -> Run | None:
        ends = [run.point(chain, -1) for chain in range(budget.chains)]
        starts = [with_empty_arrays(end, self.sampled_names()) for end in ends]
        tuned = {"inv_metric": run.inv_metric, "step_size": float(run.step_size)}
        with self._calls(data) as calls, suppress(RuntimeError):
            return calls.nuts(self._nuts_options(budget, seed) | tuned, starts, self.threads)
        return None

    def _nuts_options(self, budget: Budget, seed: int) -> dict[str, Any]:
        options: dict[str, Any] = vars(budget) | {
            "seed": seed,
            "refresh": budget.warmup + budget.draws,
            "max_treedepth": self.max_treedepth,
            "target_accept": self.target_accept,
            "adapt_engaged": budget.warmup > 0,
        }
        if self.adapts_metric_early(budget):
            options |= _EARLY_WINDOWS
        if budget.warmup and self.adapts_metric_early(self.budgets[0]):
            options["save_metric"] = True  # for continuing
        options |= self.options
        if options.get("metric"):
            options["metric"] = options["metric"].removesuffix("_e") + "_e"
        elif options.get("inv_metric") and options["inv_metric"][0].ndim == 2:
            options["metric"] = "dense_e"
        return options

    def _approximation(self, calls: Calls, budget: Budget, seed: int, inits: Values | None) -> Fit:
        options = self.options | {"draws": budget.draws, "seed": seed, "family": self.method}
        columns = getattr(calls, _METHODS[self.method])(options, inits)
        # Pathfinder mixes several paths and resamples them; the others draw from one normal.
        independent = self.method != "pathfinder"
        [lp] = columns["log_p__" if independent else "lp__"]
        rows = np.arange(len(lp)) if independent else self._pathfinder_rows(lp, budget.draws)
        draws = {name: values[:, rows] for name, values in program_outputs(columns).items()}
        stats = {"lp": lp[None, rows]}
        return Fit(draws, sample_stats=stats, independent=independent, log=calls.log())

    def _pathfinder_rows(self, lp: Array, draws: int) -> Array:
        weighted = all(self.options.get(name, True) for name in ("psis_resample", "calculate_lp"))
        if weighted and self.options.get("num_paths") != 1:
            return copies_adjacent(lp)
        # CmdStan then gives every draw of each path in turn, and each path should have its share.
        return np.linspace(0, len(lp), min(draws, len(lp)), endpoint=False, dtype=int)

    def log_density(self, data: Values, truth: Values, fit: Fit) -> tuple[float, Array] | None:
        point, lp = true_point(self.sampled_names(), truth, fit), fit.sample_stats["lp"]
        # CmdStan's log_prob would draw other random numbers in transformed data than the fit did.
        if point is None or self.program.draws_data or self._model.has_unit_vector:
            return None
        if np.isnan(lp).any() or not np.isfinite(lp).any():
            return None
        with self._calls(data) as calls:
            log_prob = partial(calls.log_prob, jacobian=self.options.get("jacobian", True))
            density = true_density(point, fit, log_prob)
            if density is None:
                return None
            if self.method != "sample":  # some methods keep the constants that log_prob drops
                at_best = log_prob(best_draw(fit, point))
                if at_best is None or not np.isfinite(at_best):
                    return None
                density += lp.max() - at_best
        return density, lp

    @contextmanager
    def _calls(self, data: Values) -> Iterator[Calls]:
        with tempfile.TemporaryDirectory(prefix="sbcray-fit-") as folder:
            text = stan_json(data, self.program.declarations("data"))
            Path(folder, "data.json").write_text(text)
            yield Calls(self._executable, self.program, Path(folder))
