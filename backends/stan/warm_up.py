"""A short warm-up for stanli's chains, which learns the metric from gradients as well as draws.

Stan's own keeps the unit metric for a hundred iterations, and needs hundreds more to estimate a
covariance. The estimate here is nutpie's, which is exact for a
normal posterior from a handful of points, however far out they are.
"""

from typing import Any, NamedTuple

import numpy as np

from sbcray.backends.stan.backend import Run
from sbcray.backends.stan.chains import metric_settings, positions_and_gradients, run_chains
from sbcray.backends.stan.engine import Bound
from sbcray.values import Array


class _Round(NamedTuple):
    """It measures its last `points` iterations."""

    iterations: int
    max_depth: int
    points: int


_ROUNDS = (
    _Round(16, 4, 6),
    _Round(16, 5, 10),
    _Round(24, 6, 16),
    _Round(40, 7, 24),
    _Round(60, 8, 40),
)

# Stan soon tries ten times the step that it is given. Far from the posterior, a long one reaches
# values at which an ODE solver takes seconds.
_FIRST_STEP, _LATER_STEP = 0.003, 0.1
_MOST_DRIFT = 2  # of the log density, in its sd under a normal posterior

_MOST_DENSE = 60  # beyond this size, factoring the metric costs more than a trajectory
_LEAST_SPREAD = 30  # of the variances along principal axes; below it a diagonal does as well
_RIDGE = 1e-7
_FLATTEST = 1e-6  # of two axes' lengths, so that Stan can factor the metric


def warmed_settings(model: Bound, seed: int, **settings: Any) -> dict[str, Any]:
    """The chains' starts, metric and first step size, after rounds of shallow iterations."""
    tuned: dict[str, Any] = {"step_size": _FIRST_STEP}
    for number, each in enumerate(_ROUNDS, start=1):
        shallow = {"warmup": each.iterations - 1, "samples": 1, "max_depth": each.max_depth}
        run = run_chains(model, seed=seed + number, save_warmup=True, **settings | tuned | shallow)
        found = positions_and_gradients(model, run, range(-each.points, 0))
        if found is None:
            return {}
        positions, gradients = found
        metric = inverse_metric(positions, gradients)
        tuned = {"inits": positions[:, -1], "step_size": _LATER_STEP} | metric_settings(metric)
        if _is_settled(run, each, model.size):
            break
    return tuned


def _is_settled(run: Run, done: _Round, size: int) -> bool:
    """Whether the chains have stopped climbing, and their trees have room."""
    early, late = np.array_split(run.columns["lp__"][:, -done.points :], 2, axis=1)
    drift = np.abs(late.mean(axis=1) - early.mean(axis=1)).max() / np.sqrt(size / 2)
    depth = run.columns["treedepth__"][:, -done.points :].mean()
    return bool(drift < _MOST_DRIFT and depth < done.max_depth - 1)


def inverse_metric(positions: Array, gradients: Array) -> Array:
    """From points shaped ``(chain, draw, axis)``. It is a matrix only where that helps."""
    x, g = _centred(positions), _centred(gradients)
    with np.errstate(all="ignore"):
        variances = np.linalg.norm(x, axis=0) / np.linalg.norm(g, axis=0)
    usable = np.isfinite(variances) & (variances > 0)
    variances = np.where(usable, variances, 1)
    if not (1 < len(variances) <= min(_MOST_DENSE, len(x) / 2) and usable.all()):
        return variances
    scales = np.sqrt(variances)
    axes, lengths, _ = np.linalg.svd(_root_of_geometric_mean(x / scales, g * scales))
    lengths = np.maximum(lengths, _FLATTEST * lengths.max())
    if np.square(lengths.max() / lengths.min()) < _LEAST_SPREAD:
        return variances
    root = scales[:, None] * axes * lengths
    return np.asarray(root @ root.T)


def _centred(values: Array) -> Array:
    """Within each chain, since chains may be in different modes. What stood still gives 0."""
    moves = values - values[:, :1]
    return np.concatenate(moves - moves.mean(axis=1, keepdims=True))


def _root_of_geometric_mean(x: Array, g: Array) -> Array:
    """Of the positions' covariance and the inverse of the gradients'.

    It forms neither, since rounding gives a thin ridge's a negative eigenvalue.
    """
    ridge = np.diag(_RIDGE * np.linalg.norm(x, axis=0))  # the gradients' too, on this scale
    _, of_g, axes = np.linalg.svd(np.vstack([g, ridge]), full_matrices=False)
    _, of_both, turn = np.linalg.svd(np.vstack([x, ridge]) @ axes.T * of_g, full_matrices=False)
    return np.asarray(axes.T / of_g @ turn.T * np.sqrt(of_both))
