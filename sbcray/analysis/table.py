"""One backend's ranks as a table of simulations by quantities, which tests and plots work on."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sbcray.ranking.covariates import COVARIATES
from sbcray.ranking.joint import PAIR, Members
from sbcray.ranking.ranks import CELL_SCORES, CELLS, UNUSED, cells_of
from sbcray.records import Quantity, Stage
from sbcray.values import Array

# What `RankTable.of` reads.
RANK_COLUMNS = [
    "sim", "variable", "name", "max_rank", "pit", "truth", "centre", "z_score", "mean", "sd",
    "q5", "median", "q95", "predicted", "informants", "probabilities", "quantity",
]  # fmt: skip
MOST_COVARIATES = 40
_SDS_IN_90 = 3.29


@dataclass(frozen=True, eq=False)
class RankTable:
    """The 2-d arrays have a row for each simulation, in id order.

    Attributes:
        variables: The label of each quantity.
        names: The parameter that each is an element of.
        cells: `UNUSED` where a simulation has no rank for that quantity.
        tied: Where every draw equals the truth, so that the rank is pure chance.
        widths: The sd of a normal with the same 90% interval.
        predicted: The z-score that the data alone predict for the truth.
        informants: For each quantity, the data items that its prediction rests on most.
        covariate_labels: The data item and the name of each column of `covariates`.
        directions: For a screen, what each label stands for.
        chances: For each quantity with an exact posterior, those of its values in each row.
        outcomes: For some of those, how often each value came in other simulations.
        joint: The ranks of pairs and of whole arrays. Its own `members` say what each is of.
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
    medians: Array
    widths: Array
    predicted: Array
    covariates: Array
    covariate_labels: list[tuple[str, str]] = field(default_factory=list)
    informants: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    stage: Stage = field(default_factory=Stage)
    directions: Mapping[str, Quantity] = field(default_factory=dict)
    chances: Mapping[str, Array] = field(default_factory=dict)
    outcomes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    joint: "RankTable | None" = None
    members: Mapping[str, Members] = field(default_factory=dict)

    @classmethod
    def of_cells(cls, sims: Array, variables: list[str], cells: Array) -> "RankTable":
        """Ranks of which nothing else is known."""
        blank = np.broadcast_to(np.nan, cells.shape)
        arrays: dict[str, Any] = dict.fromkeys(_BY_QUANTITY, blank)
        arrays |= {"cells": cells, "tied": np.broadcast_to(False, cells.shape)}
        return cls(sims, variables, variables, covariates=blank[:, :0], **arrays)

    @classmethod
    def of(
        cls, stage: Stage, stats: pd.DataFrame, by_item: pd.DataFrame, fits: pa.Table | None = None
    ) -> "RankTable":
        """From one backend's stats, the `item_covariates`, and its fits' `sim` and `joint`."""
        row, sims = pd.factorize(stats["sim"], sort=True)
        column, variables = pd.factorize(stats["variable"])

        def spread(values: Array, fill: float) -> Array:
            table = np.full((len(sims), len(variables)), fill)
            table[row, column] = values
            return table

        firsts = ~stats["variable"].duplicated()
        cells = np.where(stats["max_rank"] > 0, cells_of(stats["pit"].to_numpy()), UNUSED)
        tied = (stats["sd"] == 0) & (stats["mean"] == stats["truth"])
        informed = stats[["variable", "informants"]].dropna()
        informed = informed.drop_duplicates("variable", keep="last")
        items = _informants_first(by_item["name"].unique(), stats["informants"][row == 0])
        labels = [(item, name) for item in items for name in COVARIATES]
        covariates = np.full((len(sims) + 1, len(items), len(COVARIATES)), np.nan)
        # Simulations with no ranks get position -1, the spare last row.
        at = pd.Index(sims).get_indexer(pd.Index(by_item["sim"]))
        item = pd.Index(items).get_indexer(pd.Index(by_item["name"]))
        covariates[at, item] = by_item[list(COVARIATES)].to_numpy()

        def numbers(values: "pd.Series[float]") -> Array:
            return spread(values.to_numpy(), np.nan)

        table = cls(
            np.asarray(sims),
            list(variables),
            list(stats["name"][firsts]),
            spread(cells, UNUSED),
            spread(stats["max_rank"].to_numpy(), 0),
            spread(tied.to_numpy(), False),
            numbers(stats["truth"]),
            numbers(stats["centre"]),
            numbers(stats["z_score"]),
            numbers(stats["median"]),
            numbers((stats["q95"] - stats["q5"]) / _SDS_IN_90),
            numbers(stats["predicted"]),
            covariates[:-1].reshape(len(sims), len(labels)),
            labels,
            {label: tuple(each) for label, each in informed.itertuples(index=False, name=None)},
            stage,
            _directions(stats["quantity"][firsts]) if stage.is_screen else {},
            _chances(stats, row, len(sims)),
        )
        return table if fits is None else table.with_joint(fits["sim"].to_numpy(), fits["joint"])

    def with_joint(self, sims: Array, joint: pa.Array | pa.ChunkedArray) -> "RankTable":
        """From the fits' column of that name. It keeps those whose members are all here."""
        rows = pa.Table.from_struct_array(pc.list_flatten(joint))
        if not len(rows):
            return self
        at = np.repeat(sims, pc.list_value_length(joint).fill_null(0).to_numpy())
        row = pd.Index(self.sims).get_indexer(pd.Index(at))
        rows = rows.append_column("row", pa.array(row)).filter(row >= 0)
        aggregates = [("size", "max"), ("row", "list"), ("pit", "list")]
        groups = rows.group_by(["kind", "first", "second"], use_threads=False).aggregate(aggregates)
        groups = groups.rename_columns({"size_max": "size"})
        labels, sizes = set(self.variables), Counter(self.names)
        members, columns = {}, []
        for index, key in enumerate(groups.select(Members._fields).to_pylist()):
            one = Members(**key)
            is_whole = sizes[one.first] >= one.size
            if {one.first, one.second} <= labels if one.kind == PAIR else is_whole:
                members[one.label] = one
                columns.append(np.full(len(self.sims), UNUSED, np.int8))
                pits = groups["pit_list"][index].values.to_numpy()
                columns[-1][groups["row_list"][index].values.to_numpy()] = cells_of(pits)
        if not members:
            return self
        table = RankTable.of_cells(self.sims, list(members), np.column_stack(columns))
        return replace(self, joint=replace(table, members=members))

    def rows(self, rows: Array) -> "RankTable":
        """Only these simulations."""
        arrays = {name: getattr(self, name)[rows] for name in _ARRAYS}
        chances = {label: values[rows] for label, values in self.chances.items()}
        return replace(self, **arrays, chances=chances, joint=self.joint and self.joint.rows(rows))

    def columns(self, kept: Array) -> "RankTable":
        """Only the quantities that are marked."""
        columns = np.flatnonzero(kept)
        return replace(
            self,
            variables=[self.variables[column] for column in columns],
            names=[self.names[column] for column in columns],
            **{name: getattr(self, name)[:, columns] for name in _BY_QUANTITY},
        )

    @cached_property
    def tested(self) -> "RankTable":
        """Without the quantities that equal their truth in every draw of every fit."""
        constant = (self.tied | (self.cells == UNUSED)).all(axis=0) & self.tied.any(axis=0)
        return self.columns(~constant) if constant.any() else self

    @cached_property
    def quantities(self) -> list[Quantity]:
        pairs = zip(self.names, self.variables, strict=True)
        return [self.directions.get(label) or Quantity(name, label) for name, label in pairs]

    @cached_property
    def of_prior(self) -> Array:
        """Which quantities a screen ranked under the prior alone."""
        return np.array([quantity.prior_alone for quantity in self.quantities], dtype=bool)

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


_ARRAYS = [each.name for each in fields(RankTable) if each.type is Array]
_BY_QUANTITY = [name for name in _ARRAYS if name not in ("sims", "covariates")]


def _directions(column: "pd.Series[Any]") -> dict[str, Quantity]:
    stored = pa.array(column).drop_null().to_pylist()
    found = (Quantity(**each | {"subscripts": tuple(each["subscripts"])}) for each in stored)
    return {quantity.label: quantity for quantity in found}


def _chances(stats: pd.DataFrame, row: Array, count: int) -> dict[str, Array]:
    """Shaped ``(simulation, value)``. A row is 0 where the simulation has none."""
    exact = stats["probabilities"].notna().to_numpy()
    if not exact.any():
        return {}
    chances = {}
    for label, rows in stats[exact].assign(row=row[exact]).groupby("variable", sort=False):
        listed = pa.array(rows["probabilities"])
        lengths = pc.list_value_length(listed).to_numpy()
        padded = np.zeros((len(rows), lengths.max()))
        padded[np.arange(lengths.max()) < lengths[:, None]] = pc.list_flatten(listed).to_numpy()
        chances[str(label)] = np.zeros((count, lengths.max()))
        chances[str(label)][rows["row"]] = padded
    return chances


def _informants_first(items: Iterable[str], first: "pd.Series[Any]") -> list[str]:
    """Only the first items are tested. `first` has the informants of the first simulation."""
    informants = {item for each in first.dropna() for item in each}
    return sorted(items, key=lambda item: (item not in informants, item))


def item_covariates(simulations: pa.Table) -> pd.DataFrame:
    """A row for each simulation and data item."""
    items = simulations.filter(pc.equal(simulations["role"], "data"))
    return to_frame(items.select(["sim", "name", *COVARIATES]))


def to_frame(table: pa.Table) -> pd.DataFrame:
    # Left to itself, pandas makes a NumPy array of each row's list.
    frame: pd.DataFrame = table.to_pandas(
        types_mapper=lambda kind: pd.ArrowDtype(kind) if pa.types.is_nested(kind) else None,
        use_threads=False,
    )
    return frame


def first_varying(covariates: Array) -> Array:
    """The columns that are tested. A limit keeps the work linear in the number of data items."""
    return np.flatnonzero(varies(covariates))[:MOST_COVARIATES]


def varies(covariates: Array) -> Array:
    """Which columns take more than one value, NaN aside."""
    highest = np.fmax.reduce(covariates, axis=0, initial=-np.inf)
    return np.asarray(highest > np.fmin.reduce(covariates, axis=0, initial=np.inf))
