"""Expected coverage by random points: TARP, of Lemos and others, arXiv 2302.03026."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from sbcray.analysis import bands
from sbcray.errors import SBCError, counted
from sbcray.plot.panels import view_of
from sbcray.plot.style import BAND, GUIDE, Figure, Labels, Style, Words, colour_of
from sbcray.ranking.ranks import CELLS
from sbcray.results import filters
from sbcray.results.narrative import left_out
from sbcray.results.view import HasView, View
from sbcray.values import Array, named_values


def tarp(
    results: HasView,
    variables: str | Iterable[str] | None = None,
    *,
    references: Any = None,
    title: Words = True,
    caption: Words = True,
    labels: Labels = True,
    xlabel: Words = True,
    ylabel: Words = True,
) -> Figure:
    """How often a ball around a random point, with some share of the draws, holds the truth.

    On the diagonal if calibrated. `references` has a point for each simulation, in the order of
    `stats`, and distances are then on the quantities' own scale. By default each quantity is
    scaled to the range of its truths, and the points are uniform in that box.
    """
    view = filters.select(view_of(results), variables)
    shares = {backend: _shares_nearer(view, backend, references) for backend in view.sets}
    fewest = min(map(len, shares.values()))
    notes = [
        f"{counted(fewest, 'simulation')}. With many draws, a right model stays within the "
        "grey in 95% of studies."
    ]
    style = Style(title, caption, labels, xlabel, ylabel)
    figure = style.figure(5.5, 4, "Expected coverage by random points", notes + left_out(view))
    axes = figure.panel()
    edges = np.linspace(0, 1, CELLS + 1)
    lower, upper = bands.band(fewest)
    axes.fill_between(edges, lower / fewest, upper / fewest, color=BAND, linewidth=0)
    for index, nearer in enumerate(shares.values()):
        counts, _ = np.histogram(nearer, edges)
        axes.plot(edges, np.cumsum([0, *counts]) / len(nearer), color=colour_of(index))
    axes.plot([0, 1], [0, 1], color=GUIDE, linewidth=0.8)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    style.label_axes(axes, "credibility level", "expected coverage")
    style.legend(figure, list(view.sets))
    return figure


def _shares_nearer(view: View, backend: str, references: Any) -> Array:
    """For each finished fit, the share of its draws that are nearer to its point than the truth."""
    view.require_draws(backend, "tarp")
    fits, stats = (view.of_backend(frame, backend) for frame in (view.fits, view.stats))
    finished = (fits["status"] == "ok").to_numpy()
    origins = list(view.origins(fits[finished]))
    has_draws = view.fitted(origins[0])[0].fit.draws if origins else {}
    stats = stats[stats["name"].isin(list(has_draws))]
    if stats.empty or (stats["variable"].value_counts() != len(origins)).any():
        raise SBCError("tarp needs draws of the same parameters in every simulation. Select those.")
    truths = stats["truth"].to_numpy().reshape(len(origins), -1)
    first = stats[stats["sim"] == origins[0].sim]
    points, scale = _points(references, truths, finished)
    shares = []
    for origin, truth, point in zip(origins, truths, points, strict=True):
        fit = view.fitted(origin)[0].fit
        columns = zip(first["name"], first["index"], strict=True)
        draws = np.column_stack([fit.draws[k][:, :, *index].ravel() for k, index in columns])
        distances = np.square((np.vstack([draws, truth]) - point) / scale).sum(axis=1)
        weights = None if fit.weights is None else fit.weights.ravel()
        shares.append(np.average(distances[:-1] < distances[-1], weights=weights))
    return np.array(shares)


def _points(references: Any, truths: Array, finished: Array) -> tuple[Array, Array | float]:
    if references is None:
        low, high = truths.min(axis=0), truths.max(axis=0)
        scale = np.where(high > low, high - low, 1)
        return np.random.default_rng(0).uniform(low, high, truths.shape), scale
    points = np.asarray(named_values({"references": references}, "plot")["references"])
    expected = len(finished), truths.shape[1]
    if points.shape != expected:
        raise SBCError(
            f"references must be shaped (sim, quantity) = {expected}, but are {points.shape}."
        )
    return points[finished], 1
