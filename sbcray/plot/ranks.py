"""Plots of the ranks' distribution, with bands that a right model stays inside throughout."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from sbcray.analysis import bands
from sbcray.plot.panels import Series, panels
from sbcray.plot.style import BAND, GUIDE
from sbcray.ranking.ranks import CELLS
from sbcray.values import Array

_KEY = "A right model stays within the grey in 95% of studies."
_RANK = "rank of the truth, as a fraction"
_WIDTH = "width of the central interval"


@panels("Rank histogram", _RANK, "simulations", _KEY, joint=True)
def rank_hist(axes: Axes, series: list[Series]) -> None:
    """Flat if calibrated. A slope is bias, a U a posterior too narrow, a hump one too wide."""
    fewest = min(one.n for one in series)
    bins = 5 if fewest < 50 else 10 if fewest < 200 else 20 if fewest < 5000 else 50
    edges = np.linspace(0, 1, bins + 1)
    low, high = bands.histogram_band(fewest, bins)
    axes.axhspan(low, high, color=BAND, linewidth=0, zorder=0)
    axes.axhline(fewest / bins, color=GUIDE, linewidth=0.8)
    for one in series:
        # Series with more ranks are scaled to the fewest, whose band is the widest.
        heights = one.counts.reshape(bins, -1).sum(axis=1) * fewest / max(one.n, 1)
        axes.stairs(heights, edges, color=one.colour, alpha=one.alpha, linewidth=1.4)
        if len(series) == 1:
            axes.stairs(heights, edges, color=one.colour, alpha=0.3, fill=True)
    axes.set(xlim=(0, 1), ylim=(0, axes.get_ylim()[1] * 1.05))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))


@panels("ECDF of the ranks", _RANK, "share of simulations", _KEY, joint=True)
def ecdf(axes: Axes, series: list[Series]) -> None:
    """On the diagonal if calibrated."""
    _cumulative(axes, series, central=False, difference=False)


@panels("ECDF of the ranks, minus uniform", _RANK, "share, minus expected", _KEY, joint=True)
def ecdf_diff(axes: Axes, series: list[Series]) -> None:
    """Near zero if calibrated. A hump is a posterior too high, a dip too low, a wave a wrong sd."""
    _cumulative(axes, series, central=False, difference=True)


@panels("Coverage of central intervals", _WIDTH, "share that hold the truth", _KEY, joint=True)
def coverage(axes: Axes, series: list[Series]) -> None:
    """On the diagonal if calibrated. Below it, intervals are too narrow or misplaced."""
    _cumulative(axes, series, central=True, difference=False)


@panels(
    "Coverage of central intervals, minus their width",
    _WIDTH,
    "coverage, minus width",
    _KEY,
    joint=True,
)
def coverage_diff(axes: Axes, series: list[Series]) -> None:
    """Near zero if calibrated. Below it, intervals are too narrow or misplaced."""
    _cumulative(axes, series, central=True, difference=True)


def _cumulative(axes: Axes, series: list[Series], central: bool, difference: bool) -> None:
    cells = CELLS // 2 if central else CELLS
    x = np.linspace(0, 1, cells + 1)
    baseline = x if difference else 0 * x
    fewest = max(1, min(one.n for one in series))
    lower, upper = (limit / fewest - baseline for limit in bands.band(fewest, cells=cells))
    axes.fill_between(x, lower, upper, color=BAND, linewidth=0)
    axes.plot(x, x - baseline, color=GUIDE, linewidth=0.8)
    for one in series:
        share = np.cumsum([0, *(_outward(one.counts) if central else one.counts)]) / max(one.n, 1)
        axes.plot(x, share - baseline, color=one.colour, alpha=one.alpha, linewidth=1.4)
    axes.set_xlim(0, 1)


def _outward(counts: Array) -> Array:
    """Counts by distance from the middle, so that their ECDF is the coverage."""
    half = len(counts) // 2
    return np.asarray(counts[half:] + counts[:half][::-1])
