"""The reliability diagram (Dimitriadis, Gneiting and Jordan, 2021)."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from scipy.optimize import isotonic_regression

from sbcray.errors import SBCError
from sbcray.plot.panels import Series, panels
from sbcray.plot.style import BAND, COLOURS, GUIDE, colour_of
from sbcray.results.view import View
from sbcray.values import Array

_RESAMPLES = 200
_GRID = np.linspace(0, 1, 101)


def _with_probabilities(view: View) -> list[str]:
    stats = view.stats
    is_binary = stats["truth"].isin([0, 1]) & stats["mean"].between(0, 1)
    has = (is_binary | stats["probabilities"].notna()).groupby(stats["variable"]).all()
    if not has.any():
        raise SBCError("reliability needs a binary quantity, or one with exact probabilities.")
    return list(has.index[has])


@panels(
    "Reliability",
    "posterior probability",
    "share that came true",
    "The curve is an isotonic regression. At each point, a right model's is in the grey in 95% of "
    "studies.",
    only=_with_probabilities,
)
def reliability(axes: Axes, series: list[Series]) -> None:
    """On the diagonal if calibrated. With more than two values, it has a curve for each."""
    axes.plot([0, 1], [0, 1], color=GUIDE, linewidth=0.8)
    for one in series:
        events = list(_events(one))
        for value, (p, happened) in enumerate(events):
            colour = one.colour if len(events) == 1 else colour_of(value)
            drawn = np.random.default_rng(0).random((_RESAMPLES, len(p))) < p
            grid = _GRID[(p.min() <= _GRID) & (p.max() >= _GRID)]
            curves = [np.interp(grid, *isotonic(p, outcomes)) for outcomes in drawn]
            axes.fill_between(grid, *np.quantile(curves, [0.025, 0.975], axis=0), color=BAND, lw=0)
            curve = isotonic(p, happened)
            marker = "o" if len(curve[0]) < 5 else ""
            axes.plot(*curve, color=colour, alpha=one.alpha, marker=marker, label=str(value))
        if len(series) == 1 < len(events) <= len(COLOURS):
            axes.legend(frameon=False, fontsize=8)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def _events(one: Series) -> Iterator[tuple[Array, Array]]:
    """The probability of each value, and whether it came. Of two values, the second says it all."""
    truths = one.table.truths[:, one.column]
    known = ~np.isnan(truths)
    chances = one.table.chances.get(one.variable)
    if chances is None:
        stats = one.view.of_backend(one.view.stats, one.backend)
        yield stats["mean"][stats["variable"] == one.variable].to_numpy(), truths[known] == 1
        return
    for value in [1] if chances.shape[1] == 2 else range(chances.shape[1]):
        yield chances[known, value], truths[known] == value


def isotonic(p: Array, happened: Array) -> tuple[Array, Array]:
    """The distinct probabilities, and the rising curve that is nearest to the outcomes."""
    distinct, group, counts = np.unique(p, return_inverse=True, return_counts=True)
    shares = np.bincount(group, happened) / counts
    return distinct, isotonic_regression(shares, weights=counts).x
