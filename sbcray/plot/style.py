"""The look that all plots share."""

import io
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import matplotlib.figure
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from sbcray.values import Array

# Okabe and Ito's palette, which colour-blind readers can tell apart. Vermilion marks faults only.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#000000")
FAULT = "#D55E00"
BAND = "#DDDDDD"
GUIDE = "#666666"


class Figure(matplotlib.figure.Figure):
    """A figure that a notebook shows although pyplot does not know of it."""

    def panel(self, rows: int = 1, columns: int = 1, index: int = 0) -> Axes:
        axes = self.add_subplot(rows, columns, index + 1)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
        return axes

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()

    def show(self, warn: bool = True) -> None:
        """Open the figure in a window."""
        from matplotlib import pyplot

        canvas = pyplot.figure(figsize=(self.get_figwidth(), self.get_figheight())).canvas
        canvas.figure = self
        self.set_canvas(canvas)
        pyplot.show()


Words = str | bool | None
"""True for a plot's own words. Text replaces them, and may hold mathtext. None leaves them out."""

Labels = Mapping[str, str] | bool | None
"""Likewise for the names of quantities or backends, with a dict of those to replace."""


@dataclass(frozen=True)
class Style:
    """The words that a user chose for a plot, and the methods that put them on it."""

    title: Words
    caption: Words
    labels: Labels
    xlabel: Words = True
    ylabel: Words = True

    def figure(self, width: float, height: float, title: str, notes: list[str]) -> Figure:
        """A figure with a caption under its title, on top of `height` inches for the panels."""
        above, below = text(self.title, title), text(self.caption, "\n".join(notes))
        lines = [textwrap.fill(line, int(width * 15)) for line in below["text"].splitlines()]
        below["text"] = "\n".join(lines)
        top = 0.3 if above["text"] else 0.05
        total = height + top + 0.02 + 0.155 * len(below["text"].splitlines())
        figure = Figure(figsize=(width, total), dpi=110)
        figure.set_layout_engine("constrained", rect=(0, 0, 1, height / total))
        left = 0.08 / width
        figure.text(left, 1 - 0.07 / total, "", va="top", size=11, weight="bold").set(**above)
        figure.text(left, 1 - top / total, "", va="top", size=8, color=GUIDE).set(**below)
        return figure

    def label_of(self, name: str) -> Words:
        return self.labels.get(name, True) if isinstance(self.labels, Mapping) else self.labels

    def label_axes(self, axes: Axes, x: str | None, y: str | None) -> None:
        """An axis that is given None gets no label, whatever the user chose."""
        for axis, words, own in ((axes.xaxis, self.xlabel, x), (axes.yaxis, self.ylabel, y)):
            if own is not None:
                axis.label.set(**text(words, own), size=9)

    def legend(self, figure: Figure, backends: list[str]) -> None:
        if len(backends) > 1:
            handles = [Line2D([], [], color=colour_of(index)) for index in range(len(backends))]
            drawn = figure.legend(
                handles, backends, loc="outside lower center", ncols=4, frameon=False, fontsize=9
            )
            for backend, entry in zip(backends, drawn.get_texts(), strict=True):
                entry.set(**text(self.label_of(backend) or True, backend))


def text(words: Words, own: str) -> dict[str, Any]:
    """Arguments for matplotlib. Our own words may quote a user's labels, which stay as typed."""
    if isinstance(words, str):
        return {"text": words, "parse_math": True}
    return {"text": own if words else "", "parse_math": False}


def colour_of(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def dots(axes: Axes, x: Array, y: Array, **look: Any) -> None:
    axes.plot(x, y, "o", markeredgewidth=0, **look)
