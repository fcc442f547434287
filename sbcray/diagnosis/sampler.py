"""Signs that fits go wrong in one region, or miss a mode."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from sbcray.analysis.health import MOST_LOST
from sbcray.analysis.table import RankTable
from sbcray.diagnosis.patterns import LEVEL, plotted
from sbcray.errors import counted, listed
from sbcray.interfaces import LOG_DENSITY
from sbcray.ranking.convergence import APART_RHAT
from sbcray.records import Diagnosis
from sbcray.values import Array

_TAILS = 0.1, 0.2, 0.35, 0.5
_MOST_COLUMNS = 30
_NEAR, _FAR = 3, 6  # in posterior sd


class Region(NamedTuple):
    variable: str
    below: bool
    bound: float

    def __str__(self) -> str:
        side = "small, below" if self.below else "large, above"
        return f"where {self.variable} is {side} about {float(f'{self.bound:.2g}'):g}"


def divergent_region(stats: pd.DataFrame) -> Region | None:
    """The quantity in whose tail the divergent draws lie, fit after fit."""
    rows = stats[stats["diverging_at"].notna() & (stats["name"] != LOG_DENSITY)]
    offsets = rows["diverging_at"] - rows["median"]
    reach = (rows["q95"] - rows["median"]).where(offsets > 0, rows["median"] - rows["q5"])
    leaning = (offsets / reach).clip(-1, 1).groupby(rows["variable"]).agg(["mean", "sem", "count"])
    leaning = leaning[leaning["count"] >= 5]
    clear = leaning[leaning["mean"].abs() > np.maximum(0.25, 4 * leaning["sem"])]
    if clear.empty:
        return None
    variable = str(clear["mean"].abs().idxmax())
    below = bool(clear["mean"][variable] < 0)
    places = rows["diverging_at"][rows["variable"] == variable]
    return Region(variable, below, float(places.quantile(0.75 if below else 0.25)))


def failing_region(table: RankTable, column: int) -> tuple[Region, Array] | None:
    """Where one quantity's ranks are wrong, if they are right elsewhere; and the fits there."""
    scores = table.scores[:, column]
    tails = list(_tails(table, ranked=~np.isnan(scores)))
    if not tails:
        return None
    other, below, inside = max(tails, key=lambda tail: _departure(scores[tail[2]]))
    outside = ~inside & ~np.isnan(scores)
    within, elsewhere = _departure(scores[inside]), _departure(scores[outside])
    is_real = chdtrc(2, within) * len(tails) < LEVEL
    is_confined = chdtrc(2, elsewhere) > 0.05 and outside.sum() >= max(20, inside.sum())
    # Ranks that are wrong everywhere would be about as wrong outside, fit for fit.
    if (
        not (is_real and is_confined)
        or within / inside.sum() < 10 * max(elsewhere, 2) / outside.sum()
    ):
        return None

    # The bound holds most of the errors' truths. Fits that stray at random have no such bound.
    outward = table.truths[:, other] * (1 if below else -1)
    order = np.argsort(outward[inside])
    errors = np.cumsum(np.square(scores[inside])[order])
    bound = outward[inside][order][np.searchsorted(errors, 0.85 * errors[-1])]
    if (outward <= bound).mean() > min(2 * inside.mean(), 0.6):
        return None
    return Region(table.variables[other], below, bound if below else -bound), inside


def _tails(table: RankTable, ranked: Array) -> Iterator[tuple[int, bool, Array]]:
    """Each quantity's low and high fits, by their centres. A right model's ranks ignore those."""
    columns = [at for at, name in enumerate(table.names) if name != LOG_DENSITY]
    for column, below in product(columns[:_MOST_COLUMNS], (True, False)):
        outward = table.centres[:, column] * (1 if below else -1)
        known = ranked & np.isfinite(outward)
        for bound in np.quantile(outward[known], _TAILS) if known.any() else ():
            yield column, below, known & (outward <= bound)


def _departure(scores: Array) -> float:
    """Twice the log likelihood that a free mean and sd add, to normal scores."""
    if len(scores) < 3:
        return 0
    variance = max(scores.var(), 0.25)  # scores pile up in the end cells
    return float(np.square(scores).sum() - len(scores) * (1 + np.log(variance)))


def chains_apart(stats: pd.DataFrame) -> Diagnosis | None:
    apart = stats[(stats["rhat"] > APART_RHAT) & (stats["name"] != LOG_DENSITY)]
    count, fits = apart["sim"].nunique(), stats["sim"].nunique()
    if count <= max(1, MOST_LOST * fits):
        return None
    counts = apart["variable"].value_counts(sort=False)
    labels = list(counts.index[counts >= counts.max() / 2])
    message = (
        f"In {count:,} of {counted(fits, 'fit')} the chains stay in different places for "
        f"{listed(labels)}, as when each misses a mode."
    )
    return plotted(labels, message, "pairs")


def missed_mode(table: RankTable, columns: list[int]) -> Diagnosis | None:
    """Some fits are far off and the rest are right, with next to none between."""
    found = {}
    for column in columns:
        errors = np.abs(table.z_scores[:, column])
        near, far = errors[errors < _NEAR], int((errors > _FAR).sum())
        between = np.isfinite(errors).sum() - len(near) - far
        is_split = far >= 3 and between <= far / 4 + 0.01 * len(near)
        if is_split and len(near) >= max(3, far / 3) and np.square(near).mean() < 1.7:
            found[table.variables[column]] = far
    if not found:
        return None
    message = (
        f"In {max(found.values()):,} of {counted(len(table.sims), 'fit')} the truth of "
        f"{listed(list(found))} is far from every draw, and the other fits are right, as when "
        "chains miss a mode."
    )
    return plotted(list(found), message)
