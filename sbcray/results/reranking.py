"""New ranks from stored draws: derived quantities, and fixed thinning."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from sbcray.analysis.table import to_frame
from sbcray.errors import SBCError, counted, quoted, within
from sbcray.interfaces import LOG_DENSITY
from sbcray.ranking.derived import Derived
from sbcray.ranking.fitted import Rows, ScalarDraws, columns_of, rows_of
from sbcray.ranking.stats import Thinning
from sbcray.results.view import Origin, View
from sbcray.store.batch import stats_table


def derive(view: View, quantities: tuple[Derived, ...]) -> View:
    taken = {*view.stats["name"].unique(), *view.stats["variable"].unique()}
    if twice := [quantity.name for quantity in quantities if quantity.name in taken]:
        raise SBCError(f"There is already a quantity called {quoted(twice)}. Choose another name.")
    new = {quantity.name: quantity for quantity in quantities}
    view = replace(view, derived=view.derived | new)
    return replace(view, stats=in_order(view, [view.stats, _stats(view, list(new), "derive")]))


def thin(view: View, thinning: Thinning) -> View:
    view = replace(view, thinning=thinning)
    stats = _stats(view, list(view.stats["name"].unique()), "thin")
    stats = stats[stats["variable"].isin(view.stats["variable"].unique())]
    keys, kept = ["backend", "sim", "variable"], ["predicted", "informants", "diverging_at"]
    stats = stats.drop(columns=kept).merge(view.stats[keys + kept], "left", on=keys)
    view = replace(view, stats=in_order(view, [stats]))
    if note := too_little_thinning(view.stats):
        warnings.warn(note, stacklevel=3)
    return view


def too_little_thinning(stats: pd.DataFrame) -> str | None:
    low = stats[["backend", "sim"]][stats["ess_tail"] < stats["max_rank"] / 2].drop_duplicates()
    if low.empty:
        return None
    return (
        f"{counted(len(low), 'fit')} had a tail ESS below half the draws ranked against, which "
        "can raise false alarms. Thin more."
    )


def in_order(view: View, frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Rows by backend, then by simulation, and otherwise as they came."""
    joined = pd.concat(frames, ignore_index=True)
    place = joined["backend"].map({name: index for index, name in enumerate(view.sets)})
    ordered = joined.assign(_place=place).sort_values(["_place", "sim"], kind="stable")
    return ordered.drop(columns="_place").reset_index(drop=True)


def _stats(view: View, names: list[str], verb: str) -> pd.DataFrame:
    """Those of these names, ranked anew from every stored fit."""
    # Simulations may differ in their parameters, as those of several models do.
    firsts = view.fits[view.fits["sim"].isin(view.stats.drop_duplicates("name")["sim"])]
    parameters = {name for origin in view.origins(firsts) for name in view.simulation(origin).truth}

    def ranked(origin: Origin) -> Iterator[ScalarDraws | Rows]:
        fitted, density = view.fitted(origin)
        has = (fitted.fit.draws.keys() | fitted.fit.probabilities.keys()) - view.derived.keys()
        scalars = fitted.scalars(tuple(name for name in names if name in has))
        yield from filter(None, [fitted.parameters(scalars), *fitted.exact(scalars)])
        for name in names:
            if name in view.derived:
                yield fitted.derived(view.derived[name], view.thinning)
            elif name == LOG_DENSITY and density:
                yield fitted.log_density(*density)
            elif name not in {*parameters, LOG_DENSITY}:
                raise SBCError(
                    f'"{name}" was derived, and its function is not stored, so it cannot be '
                    "thinned. Leave it out with select, then derive it again."
                )

    def items(backend: str) -> Iterator[ScalarDraws | Rows]:
        view.require_draws(backend, verb)
        fits = view.of_backend(view.fits, backend)
        for origin in view.origins(fits[fits["status"] == "ok"]):
            with within(f'Simulation {origin.sim}, backend "{backend}"'):
                yield from ranked(origin)

    frames = []
    for backend in view.sets:
        columns = columns_of(rows_of(items(backend), view.thinning))
        frames.append(to_frame(stats_table(columns)).assign(backend=backend))
    return pd.concat(frames)[view.stats.columns]
