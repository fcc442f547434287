"""Reading fits: the verdict, tables, and new questions that need no refit."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

import pandas as pd

from sbcray.analysis.verdict import Verdict
from sbcray.errors import SBCError, whole_number
from sbcray.ranking.derived import as_derived
from sbcray.ranking.levels import Choice
from sbcray.ranking.stats import Thinning
from sbcray.results import (
    arviz,
    comparison,
    display,
    estimates,
    filters,
    pooling,
    reranking,
    saving,
)
from sbcray.results.stored_fit import StoredFit
from sbcray.results.view import View, public
from sbcray.store.location import folder_at
from sbcray.store.manifest import notice_lost_manifest
from sbcray.store.reader import Reader

STATS_COLUMNS = [
    "backend", "sim", "variable", "truth", "rank", "max_rank", "z_score",
    "mean", "sd", "q5", "median", "q95", "rhat", "ess_bulk", "ess_tail",
]  # fmt: skip


class Results:
    """Some fits of a study. Print it for the verdict.

    Results never change: the verbs return new ones, with the same simulation ids. Draws stay on
    disk until a verb needs them. `view` is internal.
    """

    def __init__(self, view: View) -> None:
        self.view = view

    @property
    def stats(self) -> pd.DataFrame:
        """A row for each fit and scalar: its truth, rank and posterior summaries."""
        return self.view.stats[STATS_COLUMNS]

    @property
    def fits(self) -> pd.DataFrame:
        """A row for each fit, failed or not. Nothing in it depends on the truth."""
        return public(self.view.fits)

    @property
    def verdict(self) -> Verdict:
        """The status, with the findings, diagnoses and doubts behind it."""
        return self.view.verdict

    @property
    def prior(self) -> str | None:
        """The prior that the truths came from, where the generator took it from a model."""
        return self.view.prior

    def where(self, rule: str | Callable[..., Any]) -> "Results":
        """The fits that meet a rule. Summaries and plots say how many did not.

        Args:
            rule: A pandas query on `fits`, such as ``"divergences == 0"``, or a function whose
                arguments name data items, such as ``lambda y: y.mean() > 5``.
        """
        caller = sys._getframe(1)  # for @name in a query
        return Results(filters.where(self.view, rule, {**caller.f_globals, **caller.f_locals}))

    def select(
        self,
        variables: str | Iterable[str] | None = None,
        *,
        levels: Choice | None = None,
        backend: str | Iterable[str] | None = None,
    ) -> "Results":
        """Only some quantities, by name, label, glob pattern or level; or only some backends."""
        view = self.view if levels is None else filters.select_levels(self.view, levels)
        return Results(filters.select(view, variables, backend))

    def derive(self, /, **functions: Callable[..., Any]) -> "Results":
        """Rank more quantities, computed from the stored draws.

        Each function's arguments name parameters and data items, and it returns a number or an
        array. It is written for one draw, unless it is wrapped in `sbcray.vectorized`.
        """
        return Results(reranking.derive(self.view, as_derived(functions)))

    def thin(self, every: int, divisor: int = 2) -> "Results":
        """Rank against every n-th draw of each chain, in place of the automatic thinning.

        The last few are dropped so that `divisor` divides the number of possible ranks.
        """
        thinning = Thinning(whole_number(every, "every", 1), whole_number(divisor, "divisor", 1))
        return Results(reranking.thin(self.view, thinning))

    def coverage(
        self,
        widths: float | Iterable[float] = (0.5, 0.9, 0.95),
        *,
        level: float = 0.95,
        interval: str = "central",
    ) -> pd.DataFrame:
        """How often posterior intervals of each width held the truth.

        `estimate` should match `width_represented`, the nearest width that whole ranks allow.
        `ci_low` and `ci_high` bound it at `level`. `interval` may also be "leftmost".
        """
        return estimates.coverage(self.view.stats, widths, level, interval)

    def contraction(self, prior_sd: Mapping[str, float] | None = None) -> pd.DataFrame:
        """How much each fit learned: one minus the posterior's sd, or variance, over the prior's.

        The prior's sd is that of the truths, unless `prior_sd` gives it by name or label.
        """
        return estimates.contraction(self.view.stats, prior_sd)

    def compare(self, reference: str | None = None) -> pd.DataFrame:
        """A row for each backend: its verdict, worst errors, cost, and distance from `reference`.

        The reference is the first backend unless it is named. See docs/comparing.md.
        """
        return comparison.compare(self.view, reference)

    def fit(self, sim: int, backend: str | None = None) -> StoredFit:
        """One fit: its truth, data, draws, diagnostics and log."""
        return StoredFit(self.view, sim, backend)

    def to_arviz(self, backend: str | None = None) -> Any:
        """The ranks as the ``prior_sbc`` group that ArviZ's ``plot_ecdf_pit`` reads."""
        view = self.view
        return arviz.rank_tree(view.of_backend(view.stats, view.one_backend(backend)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write these results, as they are now, to a new store that `sbcray.load` reads."""
        saving.save(self.view, folder_at(path))

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file, with the verdict, plots, fit health and settings, to share."""
        from sbcray.report import page  # matplotlib takes a while to import

        Path(path).expanduser().write_text(page(self.view), "utf-8")

    def __repr__(self) -> str:
        return display.as_text(self.view)

    def _repr_html_(self) -> str:
        return display.as_html(self.view)


def load(path: str | os.PathLike[str]) -> Results:
    """The fits of a store's latest run, read with no Ray and none of the user's code."""
    reader = Reader(path)
    notice_lost_manifest(reader.folder)
    if reader.manifest.saving:
        raise SBCError(
            f"The store at {reader.folder} holds only a part of some results, as `save` has not "
            "finished. If it was stopped, save them again."
        )
    return Results(View.of(reader))


def combine(*results: Results) -> Results:
    """Pool results of one backend on different simulations.

    Ids are kept, unless they clash: then the later results' ids follow the earlier ones'.
    """
    if not results or not all(isinstance(one, Results) for one in results):
        raise SBCError("combine takes one or more results, as in combine(first, second).")
    return Results(reduce(pooling.pooled, (one.view for one in results)))
