"""Calibration against cost, for a study of several backends."""

import numpy as np
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from sbcray.plot.panels import view_of
from sbcray.plot.style import Figure, Labels, Style, Words, colour_of, text
from sbcray.results.comparison import compare
from sbcray.results.narrative import left_out
from sbcray.results.view import HasView

_MARKERS = {"pass": "o", "fail": "X", "inconclusive": "s"}


def comparison(
    results: HasView,
    *,
    title: Words = True,
    caption: Words = True,
    labels: Labels = True,
    xlabel: Words = True,
    ylabel: Words = True,
) -> Figure:
    """Each backend's worst error against its time per fit. The best are low and to the left.

    The error joins bias and scale: it is their root sum of squares, with the scale as a log.
    """
    view, style = view_of(results), Style(title, caption, labels, xlabel, ylabel)
    table = compare(view, None)
    notes = [
        "Choose the leftmost that passes. A right sampler's error is not 0, but shrinks with more "
        "simulations.",
        *left_out(view),
    ]
    figure = style.figure(6.5, 3.8, "Calibration against cost", notes)
    axes = figure.panel()
    errors = np.hypot(table["bias"], np.log(table["scale"]))
    for index, row in enumerate(table.to_dict("records")):
        at = 1000 * row["seconds_per_fit"], errors[index]
        axes.plot(*at, _MARKERS[row["verdict"]], color=colour_of(index), markersize=10)
        label = axes.annotate("", at, (9, 0), textcoords="offset points", va="center", size=9)
        label.set(**text(style.label_of(row["backend"]), f"{row['backend']}: {row['verdict']}"))
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.set_xlim(low / 1.3, high * max(2, (high / low) ** 0.3))  # room for the labels
    axes.set_ylim(0, axes.get_ylim()[1] * 1.1)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    style.label_axes(axes, "milliseconds per fit", "worst error of the posterior, in its sd")
    return figure
