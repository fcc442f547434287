"""Turning any sampler's output into a `Fit`, so that all report it alike."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sbcray.interfaces import Fit
from sbcray.values import Array, Values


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
    return np.argsort(first[group], kind="stable")


def true_point(parameters: list[str], truth: Values, fit: Fit) -> Values | None:
    """The truth of these parameters, if it has every one in the fit's shape."""
    # Stan's output leaves out an array of size 0, so a truth may too.
    point = {name: np.asarray(truth.get(name, ())) for name in parameters}
    whole = all(
        value.shape == fit.draws[name].shape[2:] if name in fit.draws else not value.size
        for name, value in point.items()
    )
    return point if point and whole else None


def true_density(point: Values, fit: Fit, density: Callable[[Values], float]) -> float:
    """The log density at the true parameters; minus infinity if they are outside the support.

    A prior such as Gamma(0.01, 1) has draws that round onto their bound. That is no bug, so such
    values get a second chance just inside it.
    """
    if np.isfinite(found := density(point)):
        return found
    inside = dict(point)
    for name in point.keys() & fit.draws.keys():
        value, varies = np.asarray(point[name], float), (fit.draws[name] % 1 != 0).any(axis=(0, 1))
        inside[name] = value + varies * np.select([value == 0, value == 1], [1e-300, -(2.0**-52)])
    return found if np.isfinite(found := density(inside)) else -np.inf
