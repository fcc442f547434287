"""Plots with a point for each fit."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy.special import ndtri

from sbcray.analysis.checks.coordinates import TRUTH
from sbcray.analysis.checks.dependence import PREDICTION, in_words
from sbcray.plot.panels import Series, panels
from sbcray.plot.style import BAND, GUIDE, dots
from sbcray.ranking.ranks import CELL_SCORES
from sbcray.results import estimates
from sbcray.values import Array

_MOST_INTERVALS = 300
_MOST_VALUES = 30


@panels(
    "Recovery",
    "truth",
    "posterior median",
    f"A flat cloud means that the data say nothing. Any bars are 90% intervals, of up to "
    f"{_MOST_INTERVALS} fits.",
)
def recovery(axes: Axes, series: list[Series]) -> None:
    """Estimates against truths. They follow the diagonal as far as the data inform them."""
    for one, stats in zip(series, _stats(series), strict=True):
        if _is_discrete(stats["truth"].to_numpy()):
            _by_value(axes, stats, one, len(series))
            continue
        some = stats.head(max(1, _MOST_INTERVALS // len(series)))
        alpha = _alpha(len(some) * len(series)) / 2.5
        axes.vlines(
            some["truth"], some["q5"], some["q95"], color=one.colour, alpha=alpha, linewidth=0.8
        )
        _points(axes, stats["truth"], stats["median"], one, len(series))
    low, high = axes.get_xlim() if series[0].n > 1 else axes.get_ylim()
    axes.plot([low, high], [low, high], color=GUIDE, linewidth=0.8)
    axes.set_xlim(low, high)


def _is_discrete(truths: Array) -> bool:
    values = np.unique(truths)
    are_few = len(values) <= min(_MOST_VALUES, len(truths) / 2)
    return are_few and bool((values == values.round()).all())


def _by_value(axes: Axes, stats: pd.DataFrame, one: Series, crowd: int) -> None:
    """Medians and intervals would all fall on the same few spots, so this shows means."""
    sideways = (np.arange(len(stats)) * 0.618 % 1 - 0.5) * 0.4
    _points(axes, stats["truth"] + sideways, stats["mean"], one, crowd)
    typical = stats.groupby("truth")["mean"].mean()
    axes.hlines(typical, typical.index - 0.3, typical.index + 0.3, color="black", linewidth=1.2)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_ylabel("posterior mean; black: their mean")


@panels(
    "Contraction",
    "1 - posterior / prior variance",
    "z-score of the truth",
    "Grey: 2 sd. Right: the data are informative. Top and bottom: the posterior misses the truth.",
)
def contraction(axes: Axes, series: list[Series]) -> None:
    """How much each fit learned, against how far off it was."""
    axes.axhspan(-2, 2, color=BAND, linewidth=0, zorder=0)
    for one, stats in zip(series, _stats(series), strict=True):
        table = estimates.contraction(stats, None)
        _points(axes, table["contraction_var"], table["z_score"], one, len(series))
    axes.set_xlim(min(-0.05, axes.get_xlim()[0]), 1.05)
    if series[0].n < 2:
        note = "one truth says nothing\nof the prior's variance"
        axes.text(0.5, 0.5, note, ha="center", va="center", size=8, transform=axes.transAxes)


@panels(
    "Dependence of the ranks",
    "",
    "rank, as a normal score",
    "A right model shows no trend. Squares: means of equal groups, which stay in the grey in 95% "
    "of studies.",
)
def dependence(axes: Axes, series: list[Series]) -> None:
    """Ranks against the covariate that the verdict named, or else against the fit's centre."""
    findings = (finding for one in reversed(series) for finding in one.findings)
    covariate = next((f.covariate for f in findings if f.fault.plot == "dependence"), None)
    axes.set_xlabel(textwrap.shorten(_covariate_label(covariate), 45))
    fewest = max(1, min(one.n for one in series))
    groups = int(np.clip(fewest // 10, 1, 10))
    reach = -ndtri(0.025 / groups) * CELL_SCORES.std() / np.sqrt(fewest // groups)
    axes.axhspan(-reach, reach, color=BAND, linewidth=0, zorder=0)
    for one in series:
        x, z = _covariate(one, covariate), one.table.scores[:, one.column]
        x, z = (values[np.isfinite(x + z)] for values in (x, z))
        _points(axes, x, z, one, 4 * len(series))
        parts = [part for part in np.array_split(np.argsort(x, kind="stable"), groups) if len(part)]
        means = [np.median(x[part]) for part in parts], [z[part].mean() for part in parts]
        axes.plot(*means, "s-", color=one.colour, alpha=one.alpha, markersize=5, linewidth=1.6)
    axes.set_ylim(-2.8, 2.8)


def _covariate_label(covariate: tuple[str, str] | None) -> str:
    if covariate == PREDICTION:
        return "score that the data alone predict"
    return (
        f'{in_words(covariate[1])} of "{covariate[0]}"' if covariate else "centre of the posterior"
    )


def _covariate(one: Series, covariate: tuple[str, str] | None) -> Array:
    table = one.table
    if covariate == PREDICTION:
        return table.predicted[:, one.column]
    if covariate in table.covariate_labels:
        return table.covariates[:, table.covariate_labels.index(covariate)]
    if covariate and covariate[1] == TRUTH and covariate[0] in table.variables:
        return table.truths[:, table.variables.index(covariate[0])]
    return table.centres[:, one.column]


def _stats(series: list[Series]) -> list[pd.DataFrame]:
    stats = series[0].view.stats
    stats = stats[stats["variable"].isin([one.variable for one in series])]
    rows = stats.groupby(["backend", "variable"]).indices
    return [stats.iloc[rows[one.backend, one.variable]] for one in series]


def _alpha(points: int) -> float:
    return float(np.clip(6 / np.sqrt(max(points, 1)), 0.08, 1))


def _points(axes: Axes, x: ArrayLike, y: ArrayLike, one: Series, crowd: int) -> None:
    points = np.size(x) * crowd
    size = 4 if points < 100 else 3 if points < 3000 else 1.5
    look = {"color": one.colour, "alpha": _alpha(points), "rasterized": points > 3000}
    dots(axes, np.asarray(x), np.asarray(y), markersize=size, **look)
