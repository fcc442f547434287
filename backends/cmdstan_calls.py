"""Running a compiled Stan program through cmdstanpy, without the costs that rival a short fit."""

import functools
import json
import subprocess
import threading
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from sbcray.backends.stan_backend import Run

DIGITS = 17  # every float64 exactly; CmdStan's default rounds, which makes false ties

_patching = threading.Lock()


def opened(executable: Path) -> Any:
    import cmdstanpy

    model: Any = cmdstanpy.CmdStanModel(exe_file=executable)
    # cmdstanpy would start the executable to ask this again before every fit.
    model.exe_info = functools.cache(model.exe_info)
    model._run_cmdstan = functools.partial(_run, model._run_cmdstan)
    return model


def _run(own: Any, runset: Any, idx: int, **options: Any) -> None:
    """Send the output straight to its file, where cmdstanpy would spin while it relays it."""
    if any(options.values()):  # a timeout, or output to show
        own(runset, idx, **options)
        return
    with open(runset.stdout_files[idx], "wb") as file:
        ended = subprocess.run(runset.cmd(idx), stdin=subprocess.DEVNULL, stdout=file, stderr=file)
    runset._set_retcode(idx, ended.returncode)


def sampled(model: Any, **arguments: Any) -> Run:
    import cmdstanpy
    import stanio

    # cmdstanpy's own fit would go through each file several times.
    with _patching, mock.patch.object(cmdstanpy.CmdStanMCMC, "from_files", dict):
        files = model.sample(show_progress=False, **arguments)
    header, rows = stanio.read_csv(files["csv_files"])
    rows = rows.reshape(len(rows), -1, rows.shape[-1])  # a single draw comes with no axis
    columns = stanio.stan_variables(stanio.parse_header(header), rows)
    tuned = [path for path in map(Path, files["metric_files"] or ()) if path.exists()]
    metrics = [json.loads(text) for path in tuned if (text := path.read_text())]
    return Run(columns, [metric["inv_metric"] for metric in metrics], columns["stepsize__"].min())


def log_prob(model: Any, point: Path, data: Path) -> float:
    """Minus infinity where CmdStan fails, which is how it reports a constraint or a rejection."""
    import stanio

    output = point.with_suffix(".csv")
    command = [model.exe_file, "log_prob", f"constrained_params={point}", "data", f"file={data}"]
    command += ["output", f"file={output}", f"sig_figs={DIGITS}"]
    if subprocess.run(command, capture_output=True).returncode:
        return -np.inf
    return float(stanio.read_csv(str(output))[1].flat[0])
