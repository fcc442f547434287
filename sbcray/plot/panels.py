"""The grid of panels, one for each quantity, that most plots are drawn on."""

import math
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from matplotlib.axes import Axes

from sbcray.analysis.findings import Finding
from sbcray.analysis.table import RankTable
from sbcray.errors import SBCError, counted, whole_number
from sbcray.plot.style import FAULT, Figure, Labels, Style, Words, colour_of, text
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
        view, style = view_of(results), Style(title, caption, labels, xlabel, ylabel)
        if view.by_quantity is not view.stats:
            view = replace(view, stats=view.by_quantity)
        joint = {name: table.joint for name, table in view.tables.items() if table.joint}
        if self.joint and isinstance(variables, str) and (one := _series(view, joint, [variables])):
            shown, omitted = {variables: one}, list[str]()
        else:
            shown, omitted = self._chosen(view, variables, overlay, whole_number(most, "most", 1))
        columns = min(4, math.ceil(len(shown) ** 0.5)) if len(shown) > 4 else len(shown)
        rows = math.ceil(len(shown) / columns)
        count = counted(view.fits["sim"].nunique(), "simulation")
        notes = [f"{count}. {self.key}", *left_out(view), *omitted]
        size = max(5.5, 2.8 * columns), 0.6 + 2.2 * rows
        figure = style.figure(*size, self.heading, notes)
        for index, (label, series) in enumerate(shown.items()):
            axes = figure.panel(rows, columns, index)
            _title(axes, style.label_of(label), label, series, marked=caption is True)
            self.draw(axes, series)
            # A panel that has set a label of its own shows it wherever it stands.
            across = axes.get_xlabel() or (self.x if index >= len(shown) - columns else None)
            up = axes.get_ylabel() or (self.y if index % columns == 0 else None)
            style.label_axes(axes, across, up)
        style.legend(figure, list(view.sets))
        return figure

    def _chosen(
        self, view: View, variables: str | Iterable[str] | None, overlay: bool, most: int
    ) -> tuple[dict[str, list[Series]], list[str]]:
        """The series of each panel, and a note on what is left out."""
        selected = filters.select(view, variables)
        stats = selected.stats.drop_duplicates("variable")
        if self.only and not stats.empty:
            stats = stats[stats["variable"].isin(self.only(selected))]
        if stats.empty:
            raise SBCError(f"There are no ranks to plot.\n\n{display.as_text(view)}")
        # Marks and order come from the verdict on everything, whatever is shown.
        place = stats["variable"].map({label: at for at, label in enumerate(view.verdict.ranking)})
        stats = stats.assign(place=place, panel=stats["name" if overlay else "variable"])
        if place.notna().any():  # constants are shown only where there is no other
            stats = stats[place.notna()]
        worst_first = stats.sort_values("place", kind="stable")
        labels = (worst_first if stats["panel"].nunique() > most else stats)["panel"].unique()
        shown, hidden = {}, len(stats)
        for label in labels[:most]:
            members = list(worst_first["variable"][worst_first["panel"] == label][:_MOST_OVERLAID])
            shown[label] = _series(view, view.tables, members)
            hidden -= len(members)
        return shown, [f"Worst first; {counted(hidden, 'quantity')} not shown."] if hidden else []


def panels(*words: Any, **options: Any) -> Callable[[Draw], Plot]:
    """A decorator that takes the rest of a `Plot`."""
    return lambda draw: Plot(draw, *words, **options)


def view_of(results: HasView) -> View:
    view = getattr(results, "view", None)
    if not isinstance(view, View):
        raise SBCError(f"A plot takes the results of a study, not a {type(results).__name__}.")
    return view


def _series(view: View, tables: Mapping[str, RankTable], worst_first: list[str]) -> list[Series]:
    """One panel's: those of these quantities that each backend's table has."""
    series = []
    for backend, table in tables.items():
        own_colour = colour_of(list(view.sets).index(backend))
        findings = [finding for finding in view.verdict.details if finding.backend == backend]
        overlaid = [variable for variable in worst_first if variable in table.variables]
        for variable in reversed(overlaid):  # the worst on top
            found = [finding for finding in findings if finding.variable == variable]
            singled_out = found and len(overlaid) > 1 and len(view.sets) == 1
            colour = FAULT if singled_out else own_colour
            alpha = max(0.2, len(overlaid) ** (-0.15 if singled_out else -0.4))
            column = table.variables.index(variable)
            series.append(Series(view, backend, table, column, found, colour, alpha))
    return series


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
