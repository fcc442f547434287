"""The draws of a single fit."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter

from sbcray.errors import SBCError, counted, quoted, whole_number
from sbcray.plot.panels import view_of
from sbcray.plot.style import COLOURS, FAULT, Figure, Labels, Style, Words, dots, text
from sbcray.results import display, filters
from sbcray.results.stored_fit import StoredFit
from sbcray.results.view import HasView, View
from sbcray.values import Array

_MOST_POINTS = 4000
_CHAINS = COLOURS[0], COLOURS[2], COLOURS[3], COLOURS[4]  # none near the divergences' colour


def pairs(
    results: HasView,
    sim: int | None = None,
    variables: str | Iterable[str] | None = None,
    *,
    backend: str | None = None,
    most: int = 6,
    log: str | Iterable[str] | bool = False,
    title: Words = True,
    caption: Words = True,
    labels: Labels = True,
) -> Figure:
    """One fit's quantities against each other, with its divergences and the truth marked.

    Without `sim`, the fit with the most divergences, or else the highest R-hat. With more than
    `most` quantities, those with the highest R-hat. `log` names those to show on a log scale, or
    is True for all that are positive.
    """
    view = view_of(results)
    view = filters.select(view, variables, view.one_backend(backend))
    fit = StoredFit(view, _worst_fit(view) if sim is None else sim, None)
    fit.require_ok()
    fit = fit.unweighted()
    quantities, hidden = _quantities(view, fit, whole_number(most, "most", 1))
    shown, count = list(quantities), len(quantities)
    logged = _logged(view, quantities, log)
    diverging = fit.sample_stats.get("diverging", np.zeros(quantities[shown[0]][1].shape)) > 0
    notes = [
        "Black: the truth. A colour for each chain. Crosses: "
        f"{counted(diverging.sum(), 'divergence')}.",
        *([f"Highest R-hat first; {counted(hidden, 'quantity')} not shown."] if hidden else []),
    ]
    side = max(4.5, 1.9 * count)
    style = Style(title, caption, labels)
    figure = style.figure(side + 0.5, side, f'Simulation {fit.sim}, backend "{fit.backend}"', notes)
    names = [text(style.label_of(label), label) for label in shown]
    for row in range(count):
        for column in range(row + 1):
            axes = figure.panel(count, count, row * count + column)
            x, y = quantities[shown[column]], quantities[shown[row]]
            axes.set_xscale("log" if shown[column] in logged else "linear")
            if row == column:
                _marginal(axes, *x)
            else:
                axes.set_yscale("log" if shown[row] in logged else "linear")
                _joint(axes, x, y, diverging)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_minor_formatter(NullFormatter())
            if row == count - 1:
                axes.xaxis.label.set(**names[column], size=9)
            if column == 0:
                up = names[row] if count > 1 else text(bool(labels), "draws")
                axes.yaxis.label.set(**up, size=9)
    return figure


def _logged(
    view: View, quantities: dict[str, tuple[float, Array]], log: str | Iterable[str] | bool
) -> set[str]:
    positive = {
        k for k, (truth, draws) in quantities.items() if truth > 0 and not (draws <= 0).any()
    }
    if isinstance(log, bool):
        return positive if log else set()
    stats = filters.select(view, log).stats
    asked = set(stats["variable"]) & quantities.keys()
    if others := sorted(asked - positive):
        raise SBCError(f"A log scale needs positive values, but {quoted(others)} has others.")
    return asked


def _worst_fit(view: View) -> int:
    fits = view.fits[view.fits["status"] == "ok"]
    if fits.empty:
        raise SBCError(f"There is no finished fit to plot.\n\n{display.as_text(view)}")
    by = [column for column in ("divergences", "max_rhat") if column in fits]
    return int(fits.sort_values(by, ascending=False, kind="stable")["sim"].iloc[0])


def _quantities(
    view: View, fit: StoredFit, most: int
) -> tuple[dict[str, tuple[float, Array]], int]:
    stats = view.stats[view.stats["sim"] == fit.sim]
    available = {name: found for name in stats["name"].unique() if (found := fit.quantity(name))}
    stats = stats[stats["name"].isin(list(available))]
    if stats.empty:
        raise SBCError("None of these quantities has stored draws. Choose parameters.")
    if (tested := stats["variable"].isin(view.verdict.ranking)).any():
        stats = stats[tested]
    shown = stats
    if len(stats) > most:
        shown = stats.sort_values("rhat", ascending=False, kind="stable").head(most)
    quantities = {}
    for label, name, index in zip(shown["variable"], shown["name"], shown["index"], strict=True):
        truth, draws = available[name]
        quantities[label] = float(truth[*index]), draws[:, :, *index].astype(float)
    return quantities, len(stats) - len(shown)


def _marginal(axes: Axes, truth: float, draws: Array) -> None:
    scale = axes.xaxis.get_transform()
    finite = scale.transform(draws[np.isfinite(draws)])
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    padding = max((high - low) / 50, abs(high) * 1e-9) or 0.5
    edges = scale.inverted().transform(np.linspace(low - padding, high + padding, 31))
    for chain, values in enumerate(draws):
        axes.stairs(np.histogram(values, edges)[0], edges, color=_CHAINS[chain % len(_CHAINS)])
    axes.axvline(truth, color="black", linewidth=1)
    axes.set_yticks([])


def _joint(axes: Axes, x: tuple[float, Array], y: tuple[float, Array], diverging: Array) -> None:
    step = max(1, x[1].size // _MOST_POINTS)
    for chain, (across, up) in enumerate(zip(x[1], y[1], strict=True)):
        colour = _CHAINS[chain % len(_CHAINS)]
        dots(axes, across[::step], up[::step], color=colour, alpha=0.3, markersize=2)
    axes.plot(x[1][diverging], y[1][diverging], "x", color=FAULT, markersize=4)
    axes.plot(x[0], y[0], "P", color="black", markersize=9, markeredgecolor="white")
