"""Two ways to spend less of a stanli fit on warm-up: scout ahead of it, and never repeat it."""

from typing import Any

import numpy as np

from sbcray.values import Array

_ITERATIONS, _MEASURED, _DEPTH = 30, 10, 5


def scouted(model: Any, parameters: list[str], **settings: Any) -> dict[str, Any]:
    """Settings with each chain's start and first metric, from a few shallow iterations.

    The variance is nutpie's estimate, sd(position) / sd(gradient). For independent normals that is
    exact, however far out the chain still is.
    """
    shallow = settings | {"max_depth": _DEPTH}
    scout = model.sample(warmup=_ITERATIONS, samples=1, save_warmup=True, **shallow)
    if not (found := _points(model, scout, parameters, range(1 - 2 * _MEASURED, 0, 2))):
        return settings
    with np.errstate(all="ignore"):  # differences, so that what stood still gives exactly 0
        variances = np.divide(*((x - x[:, :1]).std(axis=1) for x in found))
    usable = np.isfinite(variances) & (variances > 0)
    return settings | {"inits": found[0][:, -1], "inv_metric": np.where(usable, variances, 1)}


def resumed(model: Any, parameters: list[str], run: Any) -> dict[str, Any] | None:
    """Settings that go on from the end of a run, if that point can be recovered."""
    if not (found := _points(model, run, parameters, range(-1, 0))):
        return None
    # stanli takes one step size for all chains, and the smallest suits each.
    adapted = {"inv_metric": run.inv_metric, "step_size": run.step_size.min()}
    return adapted | {"inits": found[0][:, -1], "warmup": 0, "adapt_engaged": False}


def _points(model: Any, run: Any, parameters: list[str], at: range) -> tuple[Array, Array] | None:
    """Some draws' unconstrained positions and gradients; None if one was rounded onto a bound."""
    draws = {name: run.draws(name) for name in parameters if name in run.variables}
    empty = dict.fromkeys(parameters, np.empty(0))  # Stan's output leaves out an array of size 0

    def position(chain: int, draw: int) -> Any:
        return model.unconstrain(empty | {name: v[chain, draw] for name, v in draws.items()})

    try:
        positions = np.array([[position(c, draw) for draw in at] for c in range(run.n_chains)])
        gradients = np.array([[model.log_prob_grad(x)[1] for x in chain] for chain in positions])
    except (ValueError, RuntimeError):
        return None
    return (positions, gradients) if np.isfinite(positions + gradients).all() else None
