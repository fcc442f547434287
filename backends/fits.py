"""Turning any sampler's output into a `Fit`, so that all report it alike."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from sbcray.interfaces import Fit
from sbcray.model import Model, NoDensity
from sbcray.ranking.near_support import unrounded
from sbcray.values import Array, Values

DensityOf = Callable[[Values], float | None]


def nuts_fit(
    draws: Mapping[str, Array], stats: Mapping[str, Array], max_treedepth: int, **rest: Any
) -> Fit:
    """A fit with NUTS's diagnostics, from ``diverging``, ``tree_depth``, ``energy`` and ``lp``."""
    energy = stats["energy"]
    with np.errstate(all="ignore"):  # Betancourt (2016), arXiv 1604.00695
        centred = energy - energy.mean(axis=1, keepdims=True)
        bfmi = np.square(np.diff(energy)).sum(axis=1) / np.square(centred).sum(axis=1)
    kept = {"diverging": stats["diverging"] > 0, "energy": energy, "lp": stats["lp"]}
    diagnostics = {
        "divergences": kept["diverging"].sum(),
        "treedepth_hits": (stats["tree_depth"] >= max_treedepth).sum(),
        "min_bfmi": bfmi.min(),
    }
    return Fit(dict(draws), diagnostics, sample_stats=kept, **rest)


def copies_adjacent(draws: Array) -> Array:
    """An order for resampled draws that puts copies side by side.

    Scattered copies look independent. Adjacent, they lower the ESS as they should, and thinning
    steps over them.
    """
    _, first, group = np.unique(draws, axis=0, return_index=True, return_inverse=True)
    # NumPy 2.0.0 gives `group` an axis for each of the draws'.
    return np.argsort(first[group.ravel()], kind="stable")


def log_densities(
    model: Model, data: Values, truth: Values, fit: Fit, seed: int = 1
) -> tuple[float, Array] | None:
    """What `Backend.log_density` returns, for a fit that has ``lp`` among its sample stats."""
    try:
        density = model.density(data, seed)
    except NoDensity:
        return None
    point = true_point(density.parameters, truth, fit)
    at_truth = true_density(point, fit, density.of_point) if point else None
    return None if at_truth is None else (at_truth, fit.sample_stats["lp"])


def true_point(parameters: list[str], truth: Values, fit: Fit) -> Values | None:
    """The truth of these parameters, if it has every one in the fit's shape."""
    point = {}
    for name in parameters:
        if name not in fit.draws:  # an array of size 0
            continue
        if name not in truth:
            return None
        point[name] = np.asarray(truth[name])
        if point[name].shape != fit.draws[name].shape[2:]:
            return None
    return point or None


def true_density(point: Values, fit: Fit, density: DensityOf) -> float | None:
    """The log density at the true parameters, forgiving their rounding.

    Minus infinity, which fails the verdict, needs proof that they are outside the support. Short
    of that it is None.

    Args:
        fit: Has ``lp`` among its sample stats.
        density: Gives minus infinity or NaN outside the support. Where it cannot tell, it gives
            None or raises.
    """
    found = _evaluated(density, point)
    if _finite(found):
        return found
    draw = best_draw(fit, point)
    if not _finite(density(draw)):  # so the fault is not the truth's; an error here is a bug
        return None
    continuous = [name for name in point if _continuous(fit.draws[name])]
    for nearby in unrounded({name: point[name] for name in continuous}, draw):
        found = _evaluated(density, point | nearby)
        if _finite(found):
            return found
    if found is None or found == np.inf or any(map(_overflows, point.values())):
        return None
    return -np.inf


def best_draw(fit: Fit, names: Iterable[str]) -> Values:
    """The draw with the highest ``lp``, which is well inside the support."""
    lp = np.nan_to_num(fit.sample_stats["lp"], nan=-np.inf)
    best = np.unravel_index(lp.argmax(), lp.shape)
    return {name: fit.draws[name][best] for name in names}


def _evaluated(density: DensityOf, point: Values) -> float | None:
    try:
        return density(point)
    except Exception:  # a solver that gives up, say
        return None


def _finite(density: float | None) -> bool:
    return density is not None and bool(np.isfinite(density))


def _continuous(draws: Array) -> bool:
    return draws.dtype.kind == "f" and bool((draws != np.trunc(draws)).any())


def _overflows(value: Array) -> bool:
    """Whether its square is beyond a float, as for some draws of a very vague prior."""
    return bool((np.abs(np.asarray(value, float)) > 1e150).any())
