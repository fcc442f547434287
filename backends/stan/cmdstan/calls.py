"""Running a compiled Stan program on one data set, in a folder of its own."""

import json
import os
import re
import subprocess
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from sbcray.backends.stan.backend import Run
from sbcray.backends.stan.cmdstan.build import SOURCE
from sbcray.backends.stan.cmdstan.commands import command_line
from sbcray.backends.stan.cmdstan.csv import read_columns
from sbcray.backends.stan.data import is_given, part_names, stan_json, with_empty_arrays
from sbcray.backends.stan.errors import density_after, density_from, explained
from sbcray.backends.stan.program import StanProgram
from sbcray.usercode.output import shortened
from sbcray.values import Array, Values

_CHATTER = re.compile(
    r"(?im)^(.*iteration: .*|Gradient evaluation .*|1000 transitions .*|Adjust your .*"
    r"|[-\d. e+]+|.* seconds \(.*|)\n"
)
_ERROR = re.compile(r"Exception|[Ee]rror|not a valid value")
_NOT_CONVERGED = "The algorithm may not have converged."
_CONVERGENCE_CODES = 10, 20, 21, 30, 31  # of Stan's optimiser


@dataclass(frozen=True)
class Calls:
    """`folder` has the data as ``data.json``. Options are those of `command_line`."""

    executable: Path
    program: StanProgram
    folder: Path

    def nuts(self, options: dict[str, Any], starts: list[Values], processes: int) -> Run:
        """`starts`, and the option ``inv_metric``, have one entry for all chains or one each."""
        ids = options.get("chain_ids") or 1
        if not isinstance(ids, list):
            ids = list(range(ids, ids + options["chains"]))
        metrics = [json.dumps({"inv_metric": m.tolist()}) for m in options.get("inv_metric") or ()]
        inputs = {"inits": [self._inits_json(start) for start in starts], "inv_metric": metrics}
        inputs = {name: texts for name, texts in inputs.items() if texts}
        for name, texts in inputs.items():
            for chain, text in zip(ids, cycle(texts)):
                (self.folder / f"{name}_{chain}.json").write_text(text)

        def run(chains: list[int]) -> None:
            # With several chains in a process, CmdStan adds each one's id to the file names.
            suffix = f"_{chains[0]}" if len(chains) == 1 else ""
            own: dict[str, Any] = {name: self.folder / f"{name}{suffix}.json" for name in inputs}
            own |= {"id": chains[0], "chains": len(chains)}
            if np.ndim(options.get("step_size", 0)):
                own["step_size"] = options["step_size"][ids.index(chains[0])]
            self._run("sample", options | own, f"chain{suffix}")

        if processes == 1:
            run(ids)
        else:
            with ThreadPoolExecutor(processes) as pool:
                list(pool.map(run, [[chain] for chain in ids]))
        columns = read_columns([self.folder / f"chain_{chain}.csv" for chain in ids])
        tuned = options.get("inv_metric")
        if options.get("save_metric"):
            tuned = [self._tuned_metric(chain) for chain in ids]
        return Run(columns, tuned, columns["stepsize__"].min(), self.log())

    def _tuned_metric(self, chain: int) -> Array:
        """The file's name depends on whether the chain had a process to itself."""
        [file] = [
            *self.folder.glob(f"chain_{chain}_metric.json"),
            *self.folder.glob(f"chain_metric_{chain}.json"),
        ]
        text = file.read_text()
        return np.array(json.loads(text)["inv_metric"] if text else [])

    def pathfinder(self, options: dict[str, Any], start: Values | None) -> dict[str, Array]:
        if options.get("num_paths") == 1:
            options = {"num_single_draws": options["draws"]} | options
        return self._columns("pathfinder", options, start)

    def variational(self, options: dict[str, Any], start: Values | None) -> dict[str, Array]:
        columns = self._columns("variational", options, start)
        console = (self.folder / "variational.txt").read_text(errors="replace")
        if options.get("require_converged", True) and _NOT_CONVERGED in console:
            raise self._failure(f"{_NOT_CONVERGED} To accept it, set require_converged=False.")
        return {name: values[:, 1:] for name, values in columns.items()}  # the first is its mean

    def laplace(self, options: dict[str, Any], start: Values | None) -> dict[str, Array]:
        options = {"jacobian": True} | options
        search: dict[str, Any] = {"algorithm": "lbfgs"} | options | (options.get("opt_args") or {})
        search["algorithm"] = search["algorithm"].lower()
        if isinstance(search.get("inits"), Mapping):
            start = search.pop("inits")
        strict = search.get("require_converged", True)
        try:
            mode = self._columns("optimize", search, start)
        except RuntimeError:
            if strict or "Line search failed" not in self.log():
                raise
        else:
            if strict and not np.isin(mode.get("converged__", 10), _CONVERGENCE_CODES).all():
                raise self._failure("The search for the mode did not converge.")
        return self._columns("laplace", options | {"mode": self.folder / "optimize.csv"}, None)

    def log_prob(self, point: Values, jacobian: bool) -> float | None:
        """Minus infinity outside the support, and None where CmdStan fails for another reason."""
        parameters = self.program.declarations("parameters")
        file = self.folder / "point.json"
        file.write_text(stan_json(with_empty_arrays(point, part_names(parameters)), parameters))
        try:
            columns = self._columns("log_prob", {"point": file, "jacobian": jacobian}, None)
        except RuntimeError:
            return density_after(self.log())
        lp = columns.pop("lp__").item()
        return density_from(lp, np.concatenate([g.ravel() for g in columns.values()]))

    def log(self) -> str:
        """CmdStan's output, without its list of arguments, its progress and its timings."""
        texts = []
        for path in sorted(self.folder.glob("*.txt")):
            text = path.read_text(errors="replace")
            after_arguments = text.partition("\nnum_threads")[2].partition("\n")[2]
            texts.append(after_arguments or text)
        return self.program.located(shortened(_CHATTER.sub("", "\n".join(texts))), SOURCE)

    def _inits_json(self, start: Values) -> str:
        parameters = self.program.declarations("parameters")
        return stan_json(start, [variable for variable in parameters if is_given(variable, start)])

    def _columns(self, method: str, options: dict[str, Any], start: Values | None) -> Values:
        if start is not None:
            options = options | {"inits": self.folder / "inits.json"}
            options["inits"].write_text(self._inits_json(start))
        self._run(method, options, method)
        return read_columns([self.folder / f"{method}.csv"])

    def _run(self, method: str, options: dict[str, Any], name: str) -> None:
        files = {"data": self.folder / "data.json", "output": self.folder / f"{name}.csv"}
        threads = options.get("threads_per_chain") or options.get("num_threads") or 1
        console = self.folder / f"{name}.txt"
        with console.open("wb") as output:
            try:
                ended = subprocess.run(
                    [self.executable, *command_line(method, options | files)],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=os.environ | {"STAN_NUM_THREADS": str(threads)},
                    timeout=options.get("timeout") or None,
                )
            except subprocess.TimeoutExpired:
                raise TimeoutError(
                    f"CmdStan passed its timeout of {options['timeout']} s."
                ) from None
        if options.get("show_console"):
            print(console.read_text(errors="replace"))
        if ended.returncode:
            raise self._failure(self._reason(ended.returncode))

    def _reason(self, status: int) -> str:
        lines = [line.strip() for line in self.log().splitlines()]
        if status < 0 or not lines:
            return f"CmdStan ended with status {status}."
        errors = [line for line in lines if _ERROR.search(line)]
        return explained((errors or lines)[-1])

    def _failure(self, reason: str) -> RuntimeError:
        failure = RuntimeError(reason)
        failure.add_note(self.log())
        return failure
