"""Running stanli's chains, and going on from where they ended."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from sbcray.backends.stan.backend import STAN_STATS, Run
from sbcray.backends.stan.engine import Bound
from sbcray.values import Array


def run_chains(model: Bound, **settings: Any) -> Run:
    fit = model.sample(**settings)
    stats = {name: fit[name].reshape(fit.n_chains, -1) for name in STAN_STATS.values()}
    draws = {name: fit.draws(name) for name in fit.variables}
    return Run(draws | stats, fit.inv_metric, fit.step_size.min())


def continuing_settings(model: Bound, run: Run) -> dict[str, Any] | None:
    """Settings that continue from the end of a run, if that point can be recovered."""
    found = positions_and_gradients(model, run, range(-1, 0))
    if found is None:
        return None
    positions, _ = found
    tuned = {"inits": positions[:, -1], "step_size": run.step_size, "adapt_engaged": False}
    return tuned | metric_settings(run.inv_metric[0]) | {"inv_metric": run.inv_metric}


def metric_settings(inverse: Array) -> dict[str, Any]:
    return {"metric": "dense_e" if inverse.ndim == 2 else "diag_e", "inv_metric": inverse}


def lost_draws(model: Bound, run: Run) -> bool:
    """Whether generated quantities raised an error, for which stanli makes a whole draw NaN."""
    return any(np.isnan(run.columns[name]).any() for name in run.columns.keys() & model.parameters)


def with_generated_quantities(run: Run, lost: Run, model: Bound, seeds: Iterable[int]) -> Run:
    """A run that has none, with those of `model`, shaped as in the run that `lost` draws.

    Each draw takes one of `seeds`. Where they raise an error they are NaN, as in CmdStan.
    """
    names = [name for name in lost.columns if name not in run.columns]
    if not names:
        return run
    generated = {name: np.full_like(lost.columns[name], np.nan) for name in names}
    for at, seed in zip(np.ndindex(run.columns["lp__"].shape), seeds, strict=False):
        with suppress(ValueError, RuntimeError):  # the draw may have been rounded onto a bound
            outputs = model.outputs(seed, model.unconstrained(run.point(*at)))
            for name in names:
                generated[name][at] = outputs[name]
    return replace(run, columns=run.columns | generated)


def positions_and_gradients(model: Bound, run: Run, draws: range) -> tuple[Array, Array] | None:
    """Shaped ``(chain, draw, axis)``. None if no chain could start from one of the draws.

    It may have been rounded onto a bound, or have a density that overflowed.
    """
    if not (np.isfinite(run.step_size) and np.isfinite(run.columns["lp__"][:, draws]).all()):
        return None
    shape = len(run.inv_metric), len(draws), model.size
    positions, gradients = np.empty(shape), np.empty(shape)
    try:
        for chain, index in np.ndindex(shape[:2]):
            positions[chain, index] = model.unconstrained(run.point(chain, draws[index]))
            gradients[chain, index] = model.gradient(positions[chain, index])
    except (ValueError, RuntimeError):
        return None
    return (positions, gradients) if np.isfinite(positions + gradients).all() else None
