"""CmdStan's command lines, from options as cmdstanpy spells them.

cmdstanpy's own calls cost as much as a short fit, so the executable is run directly.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from string import Formatter
from typing import Any

import numpy as np

from sbcray.errors import SBCError, headline
from sbcray.values import Array

_QUASI_NEWTON = (
    "init_alpha={init_alpha} tol_obj={tol_obj} tol_rel_obj={tol_rel_obj} tol_grad={tol_grad} "
    "tol_rel_grad={tol_rel_grad} tol_param={tol_param} history_size={history_size}"
)
# A word is left out when its option is not given.
_METHODS = {
    "sample": (
        "num_samples={draws} num_warmup={warmup} thin={thin} num_chains={chains} "
        "algorithm=hmc engine=nuts max_depth={max_treedepth} "
        "stepsize={step_size} metric={metric} metric_file={inv_metric} "
        "adapt engaged={adapt_engaged} delta={target_accept} save_metric={save_metric} "
        "init_buffer={adapt_init_phase} window={adapt_metric_window} term_buffer={adapt_step_size}"
    ),
    "pathfinder": (
        f"{_QUASI_NEWTON} "
        "num_psis_draws={draws} num_paths={num_paths} max_lbfgs_iters={max_lbfgs_iters} "
        "num_draws={num_single_draws} num_elbo_draws={num_elbo_draws} "
        "psis_resample={psis_resample} calculate_lp={calculate_lp}"
    ),
    "variational": (
        "algorithm={family} iter={iter} grad_samples={grad_samples} elbo_samples={elbo_samples} "
        "eta={eta} tol_rel_obj={tol_rel_obj} eval_elbo={eval_elbo} output_samples={draws} "
        "adapt engaged={adapt_engaged} iter={adapt_iter}"
    ),
    "optimize": "jacobian={jacobian} iter={iter} algorithm={algorithm} " + _QUASI_NEWTON,
    "laplace": "mode={mode} draws={draws} jacobian={jacobian}",
    "log_prob": "constrained_params={point} jacobian={jacobian}",
}
# 17 digits hold every float64; CmdStan's default rounds, which makes false ties.
_SHARED = (
    "id={id} random seed={seed} data file={data} init={inits} "
    "output file={output} sig_figs=17 refresh={refresh}"
)
_OURS = {
    "draws",
    "warmup",
    "chains",
    "max_treedepth",
    "target_accept",
    "save_metric",
    "family",
    "mode",
}
_OFF_THE_LINE = {
    "sample": {"chain_ids", "threads_per_chain", "save_warmup"},
    "pathfinder": {"num_threads"},
    "variational": {"require_converged"},
    "optimize": {"require_converged", "inits", "seed", "save_iterations"},
    "laplace": {"opt_args"},
}
# The last three concern files that go with a fit's folder, so they have no effect.
_ANY_METHOD = {"refresh", "timeout", "show_console", "save_diagnostics", "save_profile", "time_fmt"}


def known_options(method: str) -> list[str]:
    fields = {field for _, field, _, _ in Formatter().parse(_METHODS[method]) if field}
    return sorted(fields - _OURS | _OFF_THE_LINE[method] | _ANY_METHOD)


def command_line(method: str, options: Mapping[str, Any]) -> list[str]:
    given = {}
    for name, value in options.items():
        if value is not None:
            given[name] = int(value) if isinstance(value, bool | np.bool_) else value
    words = []
    for word in f"{_SHARED} method={method} {_METHODS[method]}".split():
        with suppress(KeyError):
            words.append(word.format_map(given))
    return words


def inverse_metrics(given: Any) -> list[Array]:
    """The one for all chains, or each chain's, from arrays, JSON files or what those hold."""
    metrics = []
    for metric in given if isinstance(given, list) else [given]:
        try:
            if isinstance(metric, str | os.PathLike):
                metric = json.loads(Path(metric).read_text())
            if isinstance(metric, Mapping):
                metric = metric["inv_metric"]
            metrics.append(np.asarray(metric, float))
        except (OSError, ValueError, KeyError) as error:
            raise SBCError(
                'inv_metric must be an array, or a dict or JSON file with "inv_metric", or a list '
                f"of those, but reading it raised {headline(error)}"
            ) from None
    return metrics
