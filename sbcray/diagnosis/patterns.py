"""Ways in which estimates relate to truths, each the mark of one kind of bug.

They are looked for only after a test has rejected, and each must pass a strict test of its own.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from sbcray.analysis.checks.dependence import rank_correlations, the_items
from sbcray.analysis.findings import Finding
from sbcray.analysis.table import RankTable
from sbcray.errors import listed
from sbcray.interfaces import LOG_DENSITY
from sbcray.records import Diagnosis
from sbcray.values import Array

LEVEL = 0.005
_MOST_SUSPECTS = 30
_LEAST_GAIN = 10  # in log likelihood, from a mend
_FARTHEST = 5  # an error counts for no more than this many sd, so that no one fit decides


def plotted(variables: list[str], message: str, plot: str = "recovery") -> Diagnosis:
    """A diagnosis that blames no part yet, with a plot of its first quantity."""
    return Diagnosis(variables, None, message, plot=(plot, variables[0]) if variables else None)


def patterns(table: RankTable, findings: Sequence[Finding]) -> Iterator[Diagnosis]:
    """No quantity is in two of them."""
    left = _suspects(table, findings)
    for recognise in (_swapped, _opposite, partial(_unlearned, findings), _scaled):
        with np.errstate(all="ignore"):
            pattern = recognise(table, left)
        if pattern:
            left = [column for column in left if table.variables[column] not in pattern.variables]
            yield pattern


def _suspects(table: RankTable, findings: Sequence[Finding]) -> list[int]:
    """Those with a finding come first. A run may stop before the culprit has one."""
    columns = {label: column for column, label in enumerate(table.variables)}
    labels = dict.fromkeys([*(finding.variable for finding in findings), *table.variables])
    ranked = [columns[label] for label in labels if label in columns and label != LOG_DENSITY]
    return sorted(ranked[:_MOST_SUSPECTS])


def _misfit(truths: Array, medians: Array, widths: Array) -> Array:
    """Half of the squared errors, summed over the simulations. A gap counts as a right fit."""
    squares = np.minimum(np.square((truths - medians) / widths), _FARTHEST**2)
    return np.asarray(np.nan_to_num(squares, nan=1).sum(axis=0) / 2)


def _mends(table: RankTable, column: int, misfit: Array, cost: float = 0) -> Array:
    """Whether errors with this misfit are as small as a right model's, and far below today's."""
    today = _misfit(table.truths[:, column], table.medians[:, column], table.widths[:, column])
    return np.asarray((misfit < len(table.sims)) & (today - misfit - cost > _LEAST_GAIN))


def _swapped(table: RankTable, columns: list[int]) -> Diagnosis | None:
    partners = {}
    for column in columns:
        misfits = _misfit(table.truths, table.medians[:, [column]], table.widths[:, [column]])
        misfits[np.isnan(table.truths).mean(axis=0) > 0.5] = np.inf
        best = int(misfits.argmin())
        if _mends(table, column, misfits[best]):
            partners[column] = best
    pairs = [(a, b) for a, b in partners.items() if a < b and partners.get(b) == a]
    if not pairs:
        return None
    labels = [table.variables[column] for pair in pairs for column in pair]
    named = listed([f"{table.variables[a]} and {table.variables[b]}" for a, b in pairs])
    return plotted(labels, f"{named} are swapped: the estimates of each match the other's truth.")


def _opposite(table: RankTable, columns: list[int]) -> Diagnosis | None:
    """A right model's estimates never fall as its truths rise."""
    r, p = rank_correlations(table.truths[:, columns], table.medians[:, columns])
    found = (r < -0.5) & (p * len(columns) < LEVEL)
    labels = [table.variables[column] for column in np.array(columns, int)[found]]
    if not labels:
        return None
    size = f"they correlate at {r.min():.2f}"
    return plotted(labels, f"{opposite(listed(labels))}: {size}. Look for a wrong sign.")


def opposite(who: str) -> str:
    return f"The estimates of {who} run opposite to the truth"


def _unlearned(found: Sequence[Finding], table: RankTable, columns: list[int]) -> Diagnosis | None:
    """The posterior stays where it is, while the ranks move with the data."""
    items = {f.variable: f.fault.items for f in reversed(found) if f.fault.items}
    labels = []
    for column in columns:
        label, ranked = table.variables[column], ~np.isnan(table.scores[:, column])
        if label in items and ranked.any():
            low, high = np.quantile(table.medians[ranked, column], [0.16, 0.84])
            if (high - low) / 2 < 0.25 * np.median(table.widths[ranked, column]):
                labels.append(label)
    if not labels:
        return None
    verb, them = ("learns", "it") if len(labels) == 1 else ("learn", "them")
    informants = list(dict.fromkeys(item for label in labels for item in items[label]))
    message = (
        f"{listed(labels)} {verb} nothing from the data, although there is evidence about {them} "
        f"in {the_items(informants[:3])}. Look for a term that the likelihood lacks."
    )
    return plotted(labels, message)


def _scaled(table: RankTable, columns: list[int]) -> Diagnosis | None:
    factors = {table.variables[column]: _factor(table, column) for column in columns}
    found = {label: factor for label, factor in factors.items() if factor}
    if not found:
        return None
    ends = min(found.values()), max(found.values())
    sizes = " to ".join(dict.fromkeys(f"{float(f'{factor:.2g}'):g}" for factor in ends))
    message = (
        f"The estimates of {listed(list(found))} are about {sizes} times the truth. Look for a "
        "constant factor: another unit, scale or link."
    )
    return plotted(list(found), message)


def _factor(table: RankTable, column: int) -> float | None:
    truths, medians, widths = (a[:, column] for a in (table.truths, table.medians, table.widths))
    # Where the data say little, a wrong prior's shrinkage would look like a factor.
    precise = np.abs(medians) > 3 * widths
    if precise.mean() < 0.3:
        return None
    factor = float(np.median(medians[precise] / truths[precise]))
    if not (0 < factor < 0.87 or 1.15 < factor < np.inf):
        return None
    misfit = _misfit(factor * truths, medians, widths)
    cost = max(0, -len(truths) * np.log(factor))  # a smaller scale makes any error smaller
    shifted = _misfit(truths + np.nanmedian(medians - truths), medians, widths)
    beats_a_shift = shifted - misfit - cost > _LEAST_GAIN / 2
    return factor if beats_a_shift and _mends(table, column, misfit, cost) else None
