"""Running stanli's chains with little warm-up: by scouting ahead of it, and never repeating it."""

from typing import Any

import numpy as np

from sbcray.backends.stan_backend import STAN_STATS, Run
from sbcray.values import Array

_ITERATIONS, _MEASURED, _DEPTH = 30, 10, 5


def sampled(model: Any, **settings: Any) -> Run:
    fit = model.sample(**settings)
    stats = {name: fit[name].reshape(fit.n_chains, -1) for name in STAN_STATS.values()}
    draws = {name: fit.draws(name) for name in fit.variables}
    return Run(draws | stats, fit.inv_metric, fit.step_size.min())


def scouted(model: Any, parameters: list[str], **settings: Any) -> dict[str, Any]:
    """Settings with each chain's start and first metric, from a few shallow iterations.

    The variance is nutpie's estimate, sd(position) / sd(gradient). For independent normals that is
    exact, however far out the chain still is.
    """
    shallow = settings | {"max_depth": _DEPTH}
    scout = sampled(model, warmup=_ITERATIONS, samples=1, save_warmup=True, **shallow)
    if not (found := _points(model, scout, parameters, range(1 - 2 * _MEASURED, 0, 2))):
        return settings
    with np.errstate(all="ignore"):  # differences, so that what stood still gives exactly 0
        variances = np.divide(*((x - x[:, :1]).std(axis=1) for x in found))
    usable = np.isfinite(variances) & (variances > 0)
    return settings | {"inits": found[0][:, -1], "inv_metric": np.where(usable, variances, 1)}


def resumed(model: Any, parameters: list[str], run: Run) -> dict[str, Any] | None:
    """Settings that go on from the end of a run, if that point can be recovered."""
    if not (found := _points(model, run, parameters, range(-1, 0))):
        return None
    tuned = {"inv_metric": run.inv_metric, "step_size": run.step_size, "adapt_engaged": False}
    return tuned | {"inits": found[0][:, -1]}


def _points(model: Any, run: Run, parameters: list[str], at: range) -> tuple[Array, Array] | None:
    """Some draws' unconstrained positions and gradients; None if one was rounded onto a bound."""
    points = [[run.point(parameters, c, draw) for draw in at] for c in range(len(run.inv_metric))]
    try:
        positions = np.array([[model.unconstrain(point) for point in chain] for chain in points])
        gradients = np.array([[model.log_prob_grad(x)[1] for x in chain] for chain in positions])
    except (ValueError, RuntimeError):
        return None
    return (positions, gradients) if np.isfinite(positions + gradients).all() else None
