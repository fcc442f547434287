"""One backend's ranks as a table of simulations by quantities, which tests and plots work on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from sbcray.ranking.covariates import COVARIATES
from sbcray.ranking.ranks import CELL_SCORES, CELLS, UNUSED, cells_of
from sbcray.screen.directions import is_of_prior
from sbcray.values import Array

# What `RankTable.of` reads.
RANK_COLUMNS = [
    "sim", "variable", "name", "max_rank", "pit", "truth", "centre", "z_score", "mean", "sd",
]  # fmt: skip
COVARIATE_COLUMNS = ["sim", "name", *COVARIATES]
_BY_QUANTITY = "cells", "max_ranks", "tied", "truths", "centres", "z_scores"


@dataclass(frozen=True, eq=False)
class RankTable:
    """The 2-d arrays have a row for each simulation, in id order.

    Attributes:
        variables: The label of each quantity.
        names: The parameter that each is an element of.
        cells: `UNUSED` where a simulation has no rank for that quantity.
        tied: Where every draw equals the truth, so that the rank is pure chance.
        covariate_labels: The data item and the name of each column of `covariates`.
        screened: The ranks are a screen's, and not those of fits.
        provisional: For each parameter whose findings cannot fail the verdict, why not.
    """

    sims: Array
    variables: list[str]
    names: list[str]
    cells: Array
    max_ranks: Array
    tied: Array
    truths: Array
    centres: Array
    z_scores: Array
    covariates: Array
    covariate_labels: list[tuple[str, str]]
    screened: bool = False
    provisional: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, stats: pd.DataFrame, by_item: pd.DataFrame) -> "RankTable":
        """From one backend's stats, and the covariates of each simulation's data items."""
        row, sims = pd.factorize(stats["sim"], sort=True)
        column, variables = pd.factorize(stats["variable"])

        def spread(values: Array, fill: float) -> Array:
            table = np.full((len(sims), len(variables)), fill)
            table[row, column] = values
            return table

        names = stats["name"][~stats["variable"].duplicated()]
        cells = np.where(stats["max_rank"] > 0, cells_of(stats["pit"].to_numpy()), UNUSED)
        tied = (stats["sd"] == 0) & (stats["mean"] == stats["truth"])
        items = sorted(by_item["name"].unique())
        labels = [(item, name) for item in items for name in COVARIATES]
        covariates = np.full((len(sims) + 1, len(items), len(COVARIATES)), np.nan)
        # Simulations with no ranks get position -1, the spare last row.
        at = pd.Index(sims).get_indexer(pd.Index(by_item["sim"]))
        item = pd.Index(items).get_indexer(pd.Index(by_item["name"]))
        covariates[at, item] = by_item[list(COVARIATES)].to_numpy()
        return cls(
            np.asarray(sims),
            list(variables),
            list(names),
            spread(cells, UNUSED),
            spread(stats["max_rank"].to_numpy(), 0),
            spread(tied.to_numpy(), False),
            spread(stats["truth"].to_numpy(), np.nan),
            spread(stats["centre"].to_numpy(), np.nan),
            spread(stats["z_score"].to_numpy(), np.nan),
            covariates[:-1].reshape(len(sims), len(labels)),
            labels,
        )

    @cached_property
    def tested(self) -> "RankTable":
        """Without the quantities that equal their truth in every draw of every fit."""
        constant = (self.tied | (self.cells == UNUSED)).all(axis=0) & self.tied.any(axis=0)
        if not constant.any():
            return self
        kept = np.flatnonzero(~constant)
        return replace(
            self,
            variables=[self.variables[column] for column in kept],
            names=[self.names[column] for column in kept],
            **{name: getattr(self, name)[:, kept] for name in _BY_QUANTITY},
        )

    @cached_property
    def of_prior(self) -> Array:
        """Which quantities a screen ranked under the prior alone."""
        return np.array([is_of_prior(label) for label in self.variables], dtype=bool)

    @cached_property
    def decisive(self) -> Array:
        """Which quantities can fail the verdict."""
        return np.asarray(~self.of_prior & ~np.isin(self.names, list(self.provisional)))

    @cached_property
    def counts(self) -> Array:
        """Ranks in each cell, shaped ``(quantity, cell)``."""
        count = len(self.variables)
        slots = (self.cells + CELLS * np.arange(count))[self.cells != UNUSED]
        return np.bincount(slots, minlength=count * CELLS).reshape(count, CELLS)

    @cached_property
    def scores(self) -> Array:
        """The cells as normal scores; NaN where there is no rank."""
        return np.where(self.cells == UNUSED, np.nan, CELL_SCORES[self.cells])

    def errors(self, column: int) -> Array:
        """How far the truth lies above the posterior, in posterior sd.

        From ranks, which skew and heavy tails leave alone, except beyond the draws' range.
        """
        cells, scores, z = self.cells[:, column], self.scores[:, column], self.z_scores[:, column]
        beyond = np.isin(cells, [0, CELLS - 1]) & np.isfinite(z) & (z / scores > 1)
        return np.asarray(np.where(beyond, z, scores)[cells != UNUSED])


def varies(covariates: Array) -> Array:
    """Which columns take more than one value, NaN aside."""
    highest = np.fmax.reduce(covariates, axis=0, initial=-np.inf)
    return np.asarray(highest > np.fmin.reduce(covariates, axis=0, initial=np.inf))
