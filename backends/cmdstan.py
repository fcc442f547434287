"""CmdStan's samplers and approximations, through cmdstanpy."""

import inspect
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sbcray.backends import cmdstan_build, cmdstan_calls
from sbcray.backends.fits import copies_adjacent, true_density
from sbcray.backends.mcmc import CHAINS_ONLY, Budget
from sbcray.backends.stan_backend import Run, StanBackend
from sbcray.backends.stan_data import stan_json
from sbcray.errors import SBCError
from sbcray.execution.output import shortened
from sbcray.interfaces import Fit
from sbcray.values import Array, Values

_FUNCTIONS = {
    "sample": "sample",
    "pathfinder": "pathfinder",
    "laplace": "laplace_sample",
    "meanfield": "variational",
    "fullrank": "variational",
}
_CHATTER = re.compile(
    r"(?im)^(.*iteration: .*|Gradient evaluation .*|1000 transitions .*|Adjust your .*"
    r"|[-\d. e+]+|.* seconds \(.*|)\n"
)
_EARLY_WINDOWS = {"adapt_init_phase": 10, "adapt_metric_window": 10}
_OURS = {"self", "data", "sig_figs", "algorithm", "show_progress", "force_one_process_per_chain"}


class CmdStan(StanBackend):
    """A Stan program compiled by CmdStan, once per node.

    Args:
        model: The path of a Stan file, or its text.
        method: "sample" for NUTS; or "pathfinder", "laplace", or ADVI's "meanfield" or "fullrank".
        stanc_options, cpp_options: For the compilers, as cmdstanpy takes them.
        settings: `include_paths` and those of `MCMC`. The rest go to cmdstanpy's method.
    """

    libraries = ("cmdstanpy",)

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
        self.require_method(method, dict.fromkeys(_FUNCTIONS, CHAINS_ONLY) | {"sample": ()})
        self.method, self.automatic = method, method == "sample"
        self.compiling = {
            "stanc_options": dict(stanc_options or {}),
            "cpp_options": dict(cpp_options or {}),
        }

    def prepare(self) -> None:
        import cmdstanpy

        super().prepare()
        function = getattr(cmdstanpy.CmdStanModel, _FUNCTIONS[self.method])
        known = inspect.signature(function).parameters.keys() - _OURS
        self.check_options(sorted(known), f"cmdstanpy's {function.__name__}")
        self._version = cmdstan_build.cmdstan_version()
        cmdstan_build.check_syntax(self.program, self.compiling["stanc_options"])
        self._data = self.program.declared("data")

    def settings(self) -> dict[str, Any]:
        return (
            super().settings() | self.compiling | {"method": self.method, "cmdstan": self._version}
        )

    def head_start(self) -> AbstractContextManager[None]:
        return cmdstan_build.compiling(self.program.text, self.compiling)

    def setup(self) -> None:
        if (version := cmdstan_build.cmdstan_version()) != self._version:
            raise SBCError(f"This node has CmdStan {version}, but the study uses {self._version}.")
        self._model = cmdstan_calls.opened(
            cmdstan_build.executable(self.program.text, self.compiling)
        )

    def sample(self, data: Values, budget: Budget, seed: int) -> Fit:
        with self._private_folder(data) as folder:
            arguments = _arguments(folder, seed)
            if (inits := self.initial_values(data)) is not None:
                (folder / "inits.json").write_text(stan_json(inits, inits))
                arguments["inits"] = str(folder / "inits.json")
            try:
                if self.method == "sample":
                    self.runs = [self._nuts(budget, arguments | self.options)]
                    return self.joined()
                fit = self._approximation(budget, arguments | self.options)
            except RuntimeError as error:
                # cmdstanpy's message lists temporary files, and Stan's own is in its output.
                failure = RuntimeError(self._reason(log := self._log(folder), error))
                failure.add_note(log)
                raise failure from None
            fit.log = self._log(folder)
            return fit

    def go_on(self, data: Values, budget: Budget, seed: int) -> Run | None:
        last = self.runs[-1]
        tuned = {
            "inits": [last.point(self.parameters(), chain, -1) for chain in range(budget.chains)],
            "inv_metric": [np.array(metric) for metric in last.inv_metric],
            "step_size": float(last.step_size),
        }
        with self._private_folder(data) as folder, suppress(RuntimeError):
            run = self._nuts(budget, _arguments(folder, seed) | tuned)
            return replace(run, inv_metric=last.inv_metric)  # CmdStan writes only one that it tuned
        return None

    def _nuts(self, budget: Budget, arguments: dict[str, Any]) -> Run:
        adapting = (
            {"adapt_delta": self.target_accept} if budget.warmup else {"adapt_engaged": False}
        )
        run = cmdstan_calls.sampled(
            self._model,
            chains=budget.chains,
            iter_warmup=budget.warmup,
            iter_sampling=budget.draws,
            max_treedepth=self.max_treedepth,
            parallel_chains=self.threads,
            force_one_process_per_chain=self.threads > 1,
            **adapting
            | {"refresh": budget.warmup + budget.draws}
            | (_EARLY_WINDOWS if self.hurries(budget) else {})
            | arguments,
        )
        return replace(run, log=self._log(arguments["output_dir"]))

    def _approximation(self, budget: Budget, arguments: dict[str, Any]) -> Fit:
        if self.method == "laplace" and "inits" in arguments:
            arguments["opt_args"] = {
                "inits": arguments.pop("inits"),
                **arguments.get("opt_args", {}),
            }
        if _FUNCTIONS[self.method] == "variational":
            arguments["algorithm"] = self.method
        fit = getattr(self._model, _FUNCTIONS[self.method])(draws=budget.draws, **arguments)
        columns = fit.method_variables()
        # ADVI's columns start with a row for its mean, which is no draw.
        density = columns["lp__" if self.method == "pathfinder" else "log_p__"][-budget.draws :]
        # Pathfinder mixes several paths and resamples them; the others draw from one normal.
        independent = self.method != "pathfinder"
        resampled = not independent and fit.is_resampled
        order = copies_adjacent(density) if resampled else np.arange(len(density))
        draws = {name: values[None, order] for name, values in fit.stan_variables().items()}
        return Fit(draws, sample_stats={"lp": density[None, order]}, independent=independent)

    def log_density(self, data: Values, truth: Values, fit: Fit) -> tuple[float, Array] | None:
        point, reported = self.true_parameters(truth, fit), fit.sample_stats["lp"]
        # CmdStan's log_prob would draw other random numbers in transformed data than the fit did.
        if point is None or self.program.draws_data or not np.isfinite(reported).any():
            return None
        with self._private_folder(data) as folder:
            density = true_density(point, fit, lambda point: self._log_prob(point, folder))
            if density is None:
                return None
            if self.method != "sample":  # some methods keep the constants that log_prob drops
                best = int(np.nanargmax(reported))
                draw = {k: fit.draws[k][0, best] if k in fit.draws else v for k, v in point.items()}
                if not np.isfinite(offset := reported[0, best] - self._log_prob(draw, folder)):
                    return None
                density += offset
        return density, reported

    def _log_prob(self, point: Values, folder: Path) -> float:
        (folder / "point.json").write_text(stan_json(point, point))
        return cmdstan_calls.log_prob(self._model, folder / "point.json", folder / "data.json")

    @contextmanager
    def _private_folder(self, data: Values) -> Iterator[Path]:
        import cmdstanpy

        with (
            tempfile.TemporaryDirectory(prefix="sbcray-fit-") as folder,
            cmdstanpy.disable_logging(),
        ):
            Path(folder, "data.json").write_text(stan_json(data, self._data))
            yield Path(folder)

    def _log(self, folder: Path) -> str:
        """CmdStan's output, without its list of arguments, its progress and its timings."""
        texts = [path.read_text(errors="replace") for path in sorted(folder.glob("*stdout*.txt"))]
        text = "\n".join(
            text.partition("\nnum_threads")[2].partition("\n")[2] or text for text in texts
        )
        return self.program.located(shortened(_CHATTER.sub("", text)), cmdstan_build.SOURCE)

    @staticmethod
    def _reason(log: str, error: RuntimeError) -> str:
        lines = [line.strip() for line in log.splitlines()]
        reasons = [line for line in lines if "Exception" in line or "rror" in line] or lines[-1:]
        return (
            reasons[-1]
            if reasons and "converged" not in str(error)
            else str(error).partition("\n")[0]
        )


def _arguments(folder: Path, seed: int) -> dict[str, Any]:
    files = {"data": folder / "data.json", "output_dir": folder}
    return files | {"seed": seed, "sig_figs": cmdstan_calls.DIGITS}
