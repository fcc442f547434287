"""The look that all plots share."""

import io
import textwrap
from collections.abc import Mapping
from typing import Any

import matplotlib.figure
from matplotlib.axes import Axes

# Okabe and Ito's palette, which colour-blind readers can tell apart. Vermilion marks faults only.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#000000")
FAULT = "#D55E00"
BAND = "#DDDDDD"
GUIDE = "#666666"


class Figure(matplotlib.figure.Figure):
    """A figure that a notebook shows although pyplot does not know of it."""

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


def text(words: Words, own: str) -> dict[str, Any]:
    """Arguments for matplotlib. Our own words may quote a user's labels, which stay as typed."""
    if isinstance(words, str):
        return {"text": words, "parse_math": True}
    return {"text": own if words else "", "parse_math": False}


def label_of(labels: Labels, name: str) -> Words:
    return labels.get(name, True) if isinstance(labels, Mapping) else labels


def label_axes(axes: Axes, x: dict[str, Any] | None, y: dict[str, Any] | None) -> None:
    for axis, arguments in ((axes.xaxis, x), (axes.yaxis, y)):
        if arguments:
            axis.label.set(**arguments, size=9)


def new_figure(
    width: float, height: float, title: dict[str, Any], caption: Words, notes: list[str]
) -> Figure:
    """A figure with a caption under its title, on top of `height` inches for the panels."""
    below = text(caption, "\n".join(notes))
    lines = [textwrap.fill(line, int(width * 15)) for line in below["text"].splitlines()]
    below["text"] = "\n".join(lines)
    top = 0.3 if title["text"] else 0.05
    total = height + top + 0.02 + 0.155 * len(below["text"].splitlines())
    figure = Figure(figsize=(width, total), dpi=110)
    figure.set_layout_engine("constrained", rect=(0, 0, 1, height / total))
    left = 0.08 / width
    figure.text(left, 1 - 0.07 / total, "", va="top", size=11, weight="bold").set(**title)
    figure.text(left, 1 - top / total, "", va="top", size=8, color=GUIDE).set(**below)
    return figure


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
