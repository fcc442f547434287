"""What a `Results` holds: some fits' rows in memory, and the way back to their draws."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sbcray.analysis.findings import Finding
from sbcray.analysis.health import Health
from sbcray.analysis.table import RankTable, item_covariates, to_frame
from sbcray.analysis.verdict import Settings, Verdict, judge
from sbcray.diagnosis.of_fits import Case, diagnoses_of
from sbcray.errors import SBCError, quoted
from sbcray.interfaces import Simulation
from sbcray.ranking.derived import Derived
from sbcray.ranking.fitted import FittedSimulation
from sbcray.ranking.stats import Thinning
from sbcray.records import Stage
from sbcray.store import migrations
from sbcray.store.arrays import Roles
from sbcray.store.batch import FITS, fit_of
from sbcray.store.manifest import Dropped, FitSet, Manifest, Screening
from sbcray.values import Array

# Stored with each fit, but not part of `Results.fits`. Here their names start with "_".
HIDDEN = ("set", "seed", "stream", "independent", "log", "joint")
_MOST_SPARSE = 4


class Source(Protocol):
    """Where a view's fits are: a store's `Reader`, or the arrays that a user holds."""

    @property
    def manifest(self) -> Manifest: ...

    def tables(self) -> tuple[pa.Table, pa.Table, pa.Table]: ...

    def simulation(self, sim: int, attempts: int = 1) -> Simulation: ...

    def draws(self, fit_set: str, sim: int) -> Roles: ...


class Origin(NamedTuple):
    """A fit's id in a view, and the hidden columns that lead to it in a store."""

    sim: int
    reader: int
    stored_sim: int
    attempts: int
    set: str
    seed: int
    stream: int
    independent: bool


@dataclass(frozen=True, eq=False)
class View:
    """
    Attributes:
        sets: What made each named backend's fits.
        fits: By backend, then by simulation; likewise `stats`.
        covariates: A row for each simulation and data item, for the dependence tests.
        generator: Its fingerprint and settings, as in the manifest.
        derived: The functions behind the derived quantities, where they are known.
        unread: How many more fits of each backend the store holds, beyond the run's total.
    """

    sets: dict[str, FitSet]
    fits: pd.DataFrame
    stats: pd.DataFrame
    covariates: pd.DataFrame
    readers: tuple[Source, ...]
    dropped: tuple[Dropped, ...] = ()
    thinning: Thinning | None = None
    settings: Settings = field(default_factory=Settings)
    generator: dict[str, Any] = field(default_factory=dict)
    derived: dict[str, Derived] = field(default_factory=dict)
    unread: dict[str, int] = field(default_factory=dict)
    screens: dict[str, Screening] = field(default_factory=dict)

    @classmethod
    def of(cls, reader: Source, totals: Mapping[str, int] | None = None) -> "View":
        """The store's current fits; of simulations below each backend's total, if given."""
        fits, stats, covariates = reader.tables()
        manifest = reader.manifest

        def current(table: pa.Table) -> pa.Table:
            parts = [table.slice(0, 0).add_column(0, "backend", pa.array([], pa.string()))]
            for name, key in manifest.backends.items():
                wanted = pc.field("set") == key
                rows = table.filter(wanted & (pc.field("sim") < totals[name]) if totals else wanted)
                parts.append(
                    rows.sort_by("sim").add_column(0, "backend", pa.repeat(name, len(rows)))
                )
            return pa.concat_tables(parts)

        unread = {
            name: len(fits.filter((pc.field("set") == key) & (pc.field("sim") >= totals[name])))
            for name, key in manifest.backends.items()
            if totals
        }
        fits = current(fits)
        unused = [
            name
            for name in fits.column_names[1:]
            if name not in FITS.names and fits[name].null_count == len(fits)
        ]
        frame = to_frame(fits.drop_columns(unused)).rename(
            columns={name: f"_{name}" for name in HIDDEN}
        )
        attempts = (
            to_frame(covariates.select(["sim", "attempts"])).groupby("sim")["attempts"].first()
        )
        sets = {name: manifest.sets[key] for name, key in manifest.backends.items()}
        return cls(
            sets,
            frame.assign(_reader=0, _stored_sim=frame["sim"], _attempts=frame["sim"].map(attempts)),
            to_frame(migrations.stats_of(_stage(sets), current(stats)).drop_columns("set")),
            item_covariates(covariates),
            (reader,),
            tuple(manifest.dropped),
            Thinning(*manifest.thinning) if manifest.thinning else None,
            Settings(manifest.alpha, manifest.stop_early, manifest.share),
            manifest.generator,
            unread=unread,
            screens=manifest.screens,
        )

    def keeping(self, keep: Array) -> "View":
        """Only the fits marked in `keep`, and their stats."""
        fits = self.fits[keep].reset_index(drop=True)
        rows = np.zeros(len(self.stats), dtype=bool)
        for backend, group in fits.groupby("backend"):
            of_backend = self.stats["backend"] == backend
            rows |= (of_backend & self.stats["sim"].isin(group["sim"])).to_numpy()
        return replace(self, fits=fits, stats=self.stats[rows].reset_index(drop=True))

    @property
    def view(self) -> "View":
        """So that a view can be plotted as `Results` can."""
        return self

    @property
    def prior(self) -> str | None:
        prior: str | None = self.generator.get("settings", {}).get("prior")
        return prior

    def of_backend(self, frame: pd.DataFrame, backend: str) -> pd.DataFrame:
        return frame if len(self.sets) == 1 else frame[frame["backend"] == backend]

    def one_backend(self, backend: str | None) -> str:
        """The backend that is named, or the only one."""
        if backend is None and len(self.sets) == 1:
            return next(iter(self.sets))
        if backend not in self.sets:
            raise SBCError(f"backend must be one of {quoted(self.sets)}, but is {backend!r}.")
        return backend

    @cached_property
    def by_quantity(self) -> pd.DataFrame:
        """The stats, labelled by position where labels seldom recur. One rank tests nothing."""
        stats = self.stats
        if stats["variable"].nunique() * self.fits["sim"].nunique() <= _MOST_SPARSE * len(stats):
            return stats
        labelled = stats.groupby("name")["variable"].nunique()
        largest = stats.groupby(["name", "backend", "sim"]).size().groupby("name").max()
        loose = stats["name"].isin(labelled.index[labelled > _MOST_SPARSE * largest])
        indices = pc.binary_join(pa.array(stats["index"]).cast(pa.list_(pa.string())), ",")
        by_position = stats["name"] + "[" + indices.to_pandas() + "]"
        return stats.assign(variable=by_position.where(loose, stats["variable"]))

    @cached_property
    def tables(self) -> dict[str, RankTable]:
        return {backend: self._table(backend) for backend in self.sets}

    def _table(self, backend: str) -> RankTable:
        fits = self.of_backend(self.fits, backend)
        joint = pa.table({"sim": fits["sim"], "joint": fits["_joint"]})
        stats = self.of_backend(self.by_quantity, backend)
        table = RankTable.of(self.sets[backend].stage, stats, self.covariates, joint)
        # A filter or a failure chooses by the data, which changes how often each outcome comes.
        if self.dropped or (fits["status"] != "ok").any():
            return table
        return replace(table, outcomes=self.generator.get("outcomes", {}))

    @property
    def stage(self) -> Stage:
        return _stage(self.sets)

    @cached_property
    def health(self) -> dict[str, Health]:
        return {backend: self._health(backend) for backend in self.sets}

    def _health(self, backend: str) -> Health:
        # A failed fit has no diagnostics, so "divergences == 0" drops it without meaning to.
        filters = [dropped for dropped in self.dropped if dropped.backend == backend]
        if any(dropped.by_status for dropped in filters):
            filters = []
        return Health.of(
            self.of_backend(self.fits, backend),
            self.of_backend(self.stats, backend),
            dropped=sum(dropped.count for dropped in filters),
            dropped_failed=sum(dropped.failed for dropped in filters),
        )

    @cached_property
    def verdict(self) -> Verdict:
        verdict = judge(self.tables, self.health, self.settings)
        cases = (self._case(backend, verdict.details) for backend in self.sets)
        return replace(verdict, diagnosed=[each for case in cases for each in diagnoses_of(case)])

    def _case(self, backend: str, every: list[Finding]) -> Case:
        return Case(
            backend,
            self.tables[backend].tested,
            self.of_backend(self.by_quantity, backend),
            self.of_backend(self.fits, backend),
            self.health[backend],
            [finding for finding in every if finding.backend == backend],
            self.screens.get(backend, Screening()),
        )

    @staticmethod
    def origins(fits: pd.DataFrame) -> Iterator[Origin]:
        columns: Any = fits[["sim", *(f"_{name}" for name in Origin._fields[1:])]]
        return map(Origin._make, columns.itertuples(index=False, name=None))

    def simulation(self, origin: Origin) -> Simulation:
        return self.readers[origin.reader].simulation(origin.stored_sim, origin.attempts)

    def fitted(self, origin: Origin) -> tuple[FittedSimulation, tuple[float, Array] | None]:
        """A finished fit with its draws, and its log density if it has one."""
        roles = self.readers[origin.reader].draws(origin.set, origin.stored_sim)
        fit, density = fit_of(roles, origin.independent)
        return FittedSimulation(
            origin.sim, origin.seed, origin.stream, self.simulation(origin), fit
        ), density

    def require_draws(self, backend: str, purpose: str) -> None:
        if self.stage.is_screen:
            raise SBCError(f"{purpose} needs draws, and a screen makes none. Use study.run.")
        if not self.sets[backend].keep_draws:
            raise SBCError(
                f"{purpose} needs the draws, but this study ran with keep_draws=False. Run it with "
                "keep_draws=True, or compute quantities in the workers with Study(derived=...)."
            )


class HasView(Protocol):
    """`Results`, as the plots need them."""

    @property
    def view(self) -> View: ...


def _stage(sets: Mapping[str, FitSet]) -> Stage:
    """The first backend's. All are of one kind, and have the same truths."""
    return next((made.stage for made in sets.values()), Stage())


def public(fits: pd.DataFrame) -> pd.DataFrame:
    return fits[[name for name in fits.columns if not name.startswith("_")]]
