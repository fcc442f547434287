"""Narrowing a view: fewer fits, fewer quantities, fewer backends."""

import inspect
import linecache
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sbcray.errors import SBCError, headline, quoted
from sbcray.ranking.levels import Choice, as_choice, assign, left_out
from sbcray.ranking.scalars import as_patterns, chosen, unmatched
from sbcray.results.view import View, public
from sbcray.store.manifest import Dropped
from sbcray.usercode.arguments import DataRule, refuse_parameters
from sbcray.values import Array

Names = str | Iterable[str] | None


def where(view: View, rule: str | Callable[..., Any], scope: dict[str, Any]) -> View:
    if isinstance(rule, str):
        keep, text, by_status = _by_diagnostics(view, rule, scope), rule, "status" in _words(rule)
    else:
        keep, text, by_status = _by_data(view, rule), _source(rule), False
    gone, dropped = view.fits[~keep], []
    for backend in view.sets:
        rows = view.of_backend(gone, backend)
        failed = int((rows["status"] != "ok").sum())
        dropped.append(Dropped(backend, text, len(rows), failed, by_status))
    view = replace(view.keeping(keep), dropped=(*view.dropped, *dropped))
    if not view.stage.is_screen:
        return view
    # The truths that are left no longer follow the prior.
    alone = view.stats["quantity"].struct.field("prior_alone").fillna(False)
    return replace(view, stats=view.stats[~alone].reset_index(drop=True))


def _by_diagnostics(view: View, query: str, scope: dict[str, Any]) -> Array:
    fits, role = public(view.fits), f"The rule {query!r}"
    parameters = {"truth", "rank", "z_score", *view.stats["name"].unique()}
    for origin in view.origins(view.fits.head(1)):
        parameters |= view.simulation(origin).truth.keys()
    refuse_parameters(sorted(_words(query) & parameters - set(fits.columns)), role)
    try:
        keep = fits.eval(query, local_dict=scope)
    except Exception as error:
        raise SBCError(
            f"{role} cannot be evaluated ({headline(error)}). The columns are "
            f"{quoted(fits.columns)}. To choose by the data, pass a function of data items."
        ) from None
    if not isinstance(keep, pd.Series) or keep.dtype != bool:
        raise SBCError(f'{role} must be true or false for each fit, like "divergences == 0".')
    return keep.to_numpy()


def _words(query: str) -> set[str]:
    """The columns that a query may name."""
    return set(re.findall(r"(?<![@.\w])[^\W\d]\w*", re.sub(r"'[^']*'|\"[^\"]*\"", "", query)))


def _by_data(view: View, function: Callable[..., Any]) -> Array:
    rule = DataRule(function, "The rule")
    origins = view.origins(view.fits.drop_duplicates("sim"))
    kept = [origin.sim for origin in origins if rule(*view.simulation(origin))]
    return view.fits["sim"].isin(kept).to_numpy()


def _source(function: Callable[..., Any]) -> str:
    """A function's name, or a lambda's text where that can be told."""
    name = getattr(function, "__name__", type(function).__name__)
    if name != "<lambda>":
        return name
    code = function.__code__
    head = f"lambda {', '.join(inspect.signature(function).parameters)}: "
    spans = [span for span in code.co_positions() if None not in span and span[2] != span[3]]
    lines = linecache.getlines(code.co_filename)
    if len({line for span in spans for line in span[:2]}) != 1 or len(lines) < (spans[0][0] or 0):
        return head + "..."
    start, end = min(span[2] or 0 for span in spans), max(span[3] or 0 for span in spans)
    return head + lines[(spans[0][0] or 0) - 1].encode()[start:end].decode(errors="replace")


def select(view: View, variables: Names, backends: Names = None) -> View:
    patterns = as_patterns(variables)
    if backends is not None:
        asked = [backends] if isinstance(backends, str) else backends
        names = [view.one_backend(name) for name in asked]
        if not names:
            raise SBCError(f"backend must name one or more of {quoted(view.sets)}.")
        view = replace(
            view.keeping(view.fits["backend"].isin(names).to_numpy()),
            sets={name: view.sets[name] for name in view.sets if name in names},
            dropped=tuple(dropped for dropped in view.dropped if dropped.backend in names),
        )
    if patterns is None:
        return view
    firsts = view.stats[["name", "variable"]].drop_duplicates("variable")
    pairs = list(zip(firsts["name"], firsts["variable"], strict=True))
    if unknown := unmatched(patterns, pairs):
        raise SBCError(
            f"{quoted(unknown)} matches no quantity. The quantities are "
            f"{quoted(firsts['variable'])}."
        )
    keep = view.stats["variable"].isin([pair[1] for pair in pairs if chosen(patterns, *pair)])
    return replace(view, stats=view.stats[keep].reset_index(drop=True))


def select_levels(view: View, levels: Choice) -> View:
    choice, ranked = as_choice(levels), list(view.stats["name"].unique())
    declared = {name: level for made in view.sets.values() for name, level in made.levels.items()}
    firsts = view.stats.drop_duplicates("name")
    blanks = [np.zeros((1,) * len(index)) for index in firsts["index"]]  # only their axes matter
    truth = dict(zip(firsts["name"], blanks, strict=True))
    assigned = assign(dict.fromkeys(declared, 0) | truth, declared, choice)
    had = {assigned[name] for name in ranked}
    if unranked := [level for level in choice if level in assigned.values() and level not in had]:
        raise SBCError(
            f"These results have no ranks at the level {quoted(unranked)}. "
            "Run the study with it among its `levels`."
        )
    keep = ~view.stats["name"].isin(left_out(assigned, choice))
    return replace(view, stats=view.stats[keep].reset_index(drop=True))
