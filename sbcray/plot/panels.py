"""The grid of panels, one for each quantity, that most plots are drawn on."""

import math
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from sbcray.analysis.findings import Finding
from sbcray.analysis.table import RankTable
from sbcray.errors import SBCError, counted, whole_number
from sbcray.plot.style import (
    COLOURS,
    FAULT,
    Figure,
    Labels,
    Words,
    label_axes,
    label_of,
    new_figure,
    text,
    tidy,
)
from sbcray.ranking.scalars import as_patterns
from sbcray.results import display, filters
from sbcray.results.narrative import left_out
from sbcray.results.view import HasView, View
from sbcray.values import Array

MOST_PANELS = 12
_MOST_OVERLAID = 100


@dataclass(frozen=True)
class Series:
    """One quantity's ranks under one backend."""

    view: View
    backend: str
    table: RankTable
    column: int
    findings: list[Finding]
    colour: str
    alpha: float

    @property
    def variable(self) -> str:
        return self.table.variables[self.column]

    @property
    def counts(self) -> Array:
        return self.table.counts[self.column]  # type: ignore[no-any-return]

    @property
    def n(self) -> int:
        return int(self.counts.sum())


Draw = Callable[[Axes, list[Series]], None]


@dataclass(eq=False)
class Plot:
    """A function that draws one panel, made into a plot. `key` explains its marks.

    `joint` says that it needs ranks alone, and so can show those of a pair or a whole array.
    `only` gives the labels of the quantities that it can show, if that is not all.
    """

    draw: Draw
    heading: str
    x: str
    y: str
    key: str
    joint: bool = False
    only: Callable[[View], list[str]] | None = None

    def __post_init__(self) -> None:
        self.__name__, self.__doc__ = self.draw.__name__, self.draw.__doc__

    def __call__(
        self,
        results: HasView,
        variables: str | Iterable[str] | None = None,
        *,
        overlay: bool = False,
        most: int = MOST_PANELS,
        title: Words = True,
        caption: Words = True,
        labels: Labels = True,
        xlabel: Words = True,
        ylabel: Words = True,
    ) -> Figure:
        view = view_of(results)
        if view.by_quantity is not view.stats:
            view = replace(view, stats=view.by_quantity)
        shown, omitted = _joint(view, variables) if self.joint else {}, list[str]()
        if not shown:
            shown, omitted = _chosen(view, variables, overlay, most, self.only)
        columns = min(4, math.ceil(len(shown) ** 0.5)) if len(shown) > 4 else len(shown)
        rows = math.ceil(len(shown) / columns)
        count = counted(view.fits["sim"].nunique(), "simulation")
        notes = [f"{count}. {self.key}", *left_out(view), *omitted]
        size = max(5.5, 2.8 * columns), 0.6 + 2.2 * rows
        figure = new_figure(*size, text(title, self.heading), caption, notes)
        for index, (label, series) in enumerate(shown.items()):
            axes = figure.add_subplot(rows, columns, index + 1)
            _title(axes, label_of(labels, label), label, series, marked=caption is True)
            tidy(axes)
            self.draw(axes, series)
            # A panel that has set a label of its own shows it wherever it stands.
            own_x, own_y = axes.get_xlabel(), axes.get_ylabel()
            across = (
                text(xlabel, own_x or self.x) if own_x or index >= len(shown) - columns else None
            )
            up = text(ylabel, own_y or self.y) if own_y or index % columns == 0 else None
            label_axes(axes, across, up)
        legend(figure, list(view.sets), labels)
        return figure


def panels(*words: Any, **options: Any) -> Callable[[Draw], Plot]:
    """A decorator that takes the rest of a `Plot`."""
    return lambda draw: Plot(draw, *words, **options)


def view_of(results: HasView) -> View:
    view = getattr(results, "view", None)
    if not isinstance(view, View):
        raise SBCError(f"A plot takes the results of a study, not a {type(results).__name__}.")
    return view


def _joint(view: View, label: object) -> dict[str, list[Series]]:
    """The one panel of a joint rank, if that is what `label` names."""
    series = []
    for index, (backend, table) in enumerate(view.tables.items()):
        if isinstance(label, str) and table.joint and label in table.joint.variables:
            found = [f for f in view.verdict.details if (f.backend, f.variable) == (backend, label)]
            column, colour = table.joint.variables.index(label), COLOURS[index % len(COLOURS)]
            series.append(Series(view, backend, table.joint, column, found, colour, 1))
    return {str(label): series} if series else {}


def _chosen(
    view: View,
    variables: str | Iterable[str] | None,
    overlay: bool,
    most: int,
    only: Callable[[View], list[str]] | None,
) -> tuple[dict[str, list[Series]], list[str]]:
    """The series of each panel, and a note on what is left out."""
    limit = whole_number(most, "most", 1)
    selected = filters.select(view, as_patterns(variables), None)
    stats = selected.stats.drop_duplicates("variable")
    if only and not stats.empty:
        stats = stats[stats["variable"].isin(only(selected))]
    if stats.empty:
        raise SBCError(f"There are no ranks to plot.\n\n{display.as_text(view)}")
    panel_of = dict(zip(stats["variable"], stats["name" if overlay else "variable"], strict=True))
    # Marks and order come from the verdict on everything, whatever is shown.
    worst_first = [variable for variable in view.verdict.ranking if variable in panel_of]
    worst_first = worst_first or list(panel_of)  # constants are shown only where there is no other
    tested = set(worst_first)
    panel_of = {variable: label for variable, label in panel_of.items() if variable in tested}
    members: dict[str, list[str]] = {}
    for variable in worst_first:
        members.setdefault(panel_of[variable], []).append(variable)
    labels = (
        list(members)[:limit] if len(members) > limit else list(dict.fromkeys(panel_of.values()))
    )
    findings: dict[tuple[str, str], list[Finding]] = {}
    for finding in view.verdict.details:
        findings.setdefault((finding.backend, finding.variable), []).append(finding)

    shown: dict[str, list[Series]] = {label: [] for label in labels}
    for index, (backend, table) in enumerate(view.tables.items()):
        column = {variable: at for at, variable in enumerate(table.variables)}
        for label in labels:
            overlaid = [v for v in members[label][:_MOST_OVERLAID] if v in column]
            for variable in reversed(overlaid):  # the worst on top
                found = findings.get((backend, variable), [])
                singled_out = found and len(overlaid) > 1 and len(view.sets) == 1
                colour = FAULT if singled_out else COLOURS[index % len(COLOURS)]
                alpha = max(0.2, len(overlaid) ** (-0.15 if singled_out else -0.4))
                shown[label].append(
                    Series(view, backend, table, column[variable], found, colour, alpha)
                )
    hidden = len(panel_of) - sum(len(members[label][:_MOST_OVERLAID]) for label in labels)
    return shown, [f"Worst first; {counted(hidden, 'quantity')} not shown."] if hidden else []


def _title(axes: Axes, words: Words, label: str, series: list[Series], marked: bool) -> None:
    several = len({one.backend for one in series}) > 1
    tests = dict.fromkeys(f.backend if several else f.test for one in series for f in one.findings)
    if (elements := len({one.variable for one in series})) > 1:
        label += f" ({elements} elements)"
    lines = textwrap.wrap(label, 32, max_lines=3) or [label]
    shown = text(words, "\n".join(lines))
    if tests and marked and words:
        shown["text"] += "\n" + textwrap.fill("rejected: " + ", ".join(tests), 34)
    axes.title.set(**shown, size=9, color=FAULT if tests and marked else "black")


def legend(figure: Figure, backends: list[str], labels: Labels) -> None:
    if len(backends) > 1:
        handles = [Line2D([], [], color=COLOURS[i % len(COLOURS)]) for i in range(len(backends))]
        drawn = figure.legend(
            handles, backends, loc="outside lower center", ncols=4, frameon=False, fontsize=9
        )
        for backend, entry in zip(backends, drawn.get_texts(), strict=True):
            entry.set(**text(label_of(labels, backend) or True, backend))
