"""Reading a store, even while a run adds to it and merges its files."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from sbcray.errors import SBCError
from sbcray.interfaces import Simulation
from sbcray.store.arrays import ArrayFile, Elements, Roles
from sbcray.store.batch import COVARIATES, FITS, STATS, simulation_of
from sbcray.store.files import Damage, check_size, read_rows
from sbcray.store.folder import Folder, Temporary
from sbcray.store.location import Location, folder_at
from sbcray.store.manifest import Manifest, read_manifest
from sbcray.values import Array

T = TypeVar("T")

# For each table, the latest files stay in memory while they are within either limit.
_KEPT_FILES, _KEPT_BYTES = 2, 64 * 2**20


class Reader:
    """Tables as of one manifest, and simulations and draws as they are asked for.

    Only a few files of arrays are held at a time, so memory does not grow with the draws.
    """

    def __init__(self, store: Folder | Location) -> None:
        self.folder = folder_at(store)
        self._follow(read_manifest(self.folder))

    def _follow(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self._arrays = _Lookup(self.folder, manifest, "arrays", Elements, _digest_rows)
        self._simulations = _Lookup(self.folder, manifest, "simulations", ArrayFile, _runs)
        self._draws = _Lookup(self.folder, manifest, "draws", ArrayFile, _runs)

    def __getstate__(self) -> tuple[Folder | dict[str, bytes], Manifest]:
        # A temporary folder may be gone by the time that the copy is read, so its files go along.
        folder = self.folder
        return folder.files() if isinstance(folder, Temporary) else folder, self.manifest

    def __setstate__(self, state: tuple[Folder | dict[str, bytes], Manifest]) -> None:
        folder, manifest = state
        self.folder = folder if isinstance(folder, Folder) else Temporary(folder)
        self._follow(manifest)

    def tables(self) -> tuple[pa.Table, pa.Table, pa.Table]:
        """Fits, stats, and the simulations' covariates, all as of one moment."""

        def read() -> tuple[pa.Table, pa.Table, pa.Table]:
            self._check_sizes("draws")  # so that a loss shows now, and not hours into an analysis
            self._check_sizes("arrays")
            return self._table("fits", FITS), self._table("stats", STATS), self._covariates()

        return self._current(read)

    def fits(self) -> pa.Table:
        return self._current(lambda: self._table("fits", FITS))

    def sims(self) -> list[int]:
        """The ids of the simulations, in order, with those that a damaged file may have held."""
        sims = set()
        for name, entry in self.manifest.files["simulations"].items():
            try:
                rows = read_rows(self.folder, f"simulations/{name}", entry)
                sims.update(rows["sim"].unique().to_pylist())
            except Damage:
                sims |= entry.possible_sims()
        return sorted(sims)

    def simulation(self, sim: int, attempts: int = 1) -> Simulation:
        return simulation_of(
            self._current(lambda: self._roles(self._simulations, "", sim)), attempts
        )

    def draws(self, fit_set: str, sim: int) -> Roles:
        return self._current(lambda: self._roles(self._draws, fit_set, sim))

    def _current(self, read: Callable[[], T]) -> T:
        """Read, and follow the manifest if a merge has removed a file meanwhile."""
        while True:
            try:
                return read()
            except Damage:
                manifest = read_manifest(self.folder)
                if manifest.id != self.manifest.id:
                    raise SBCError(
                        f"The store at {self.folder} was replaced or mended. Load it again."
                    ) from None
                if manifest.files == self.manifest.files:
                    raise
                self._follow(manifest)

    def _check_sizes(self, table: str) -> None:
        sizes = self.folder.sizes(table)
        for name, entry in self.manifest.files[table].items():
            check_size(self.folder, f"{table}/{name}", entry, sizes.get(name))

    def _table(
        self,
        table: str,
        schema: pa.Schema,
        kept: Callable[[pa.Table], pa.Table] = lambda rows: rows,
    ) -> pa.Table:
        files = self.manifest.files[table]
        parts = self.folder.each(
            lambda name: kept(read_rows(self.folder, f"{table}/{name}", files[name])), files
        )
        return joined([schema.empty_table(), *parts])

    def _covariates(self) -> pa.Table:
        def copied(rows: pa.Table) -> pa.Table:  # a view would hold on to the whole file
            present = [name for name in COVARIATES.names if name in rows.column_names]
            return rows.select(present).take(np.arange(len(rows)))

        return self._table("simulations", COVARIATES, copied)

    def _roles(self, lookup: "_Lookup[ArrayFile]", fit_set: str, sim: int) -> Roles:
        def shared(digest: str) -> Array:
            elements, rows = self._arrays.find(digest, sim)
            return elements[rows.start]

        file, rows = lookup.find((fit_set, sim), sim)
        return file.read(rows, shared)


class _Lookup(Generic[T]):
    """Finds a key's rows in one table, reading as few of its files as it can."""

    def __init__(
        self,
        folder: Folder,
        manifest: Manifest,
        table: str,
        opened: Callable[[pa.Table], T],
        keyed: Callable[[pa.Table], dict[Any, range]],
    ) -> None:
        self._folder, self._table, self._files = folder, table, manifest.files[table]
        self._opened, self._keyed = opened, keyed
        self._unseen = dict(self._files)
        self._places: dict[Hashable, tuple[str, range]] = {}
        self._kept: dict[str, T] = {}

    def find(self, key: Hashable, sim: int) -> tuple[T, range]:
        while key not in self._places:
            if not self._unseen:
                raise SBCError(
                    f"The store at {self._folder} is damaged: its {self._table} lack simulation "
                    f"{sim}. Restore it, or choose a new store."
                )
            # An array that repeats is filed under its first simulation, so old files come next.
            likely = (name for name, entry in self._unseen.items() if entry.may_hold(sim))
            self._file(next(likely, next(iter(self._unseen))))
        name, rows = self._places[key]
        return self._file(name), rows

    def _file(self, name: str) -> T:
        file = self._kept.pop(name) if name in self._kept else self._read(name)
        self._kept[name] = file  # the most recently used comes last
        return file

    def _read(self, name: str) -> T:
        sizes = [self._files[kept].size for kept in (*self._kept, name)]
        while len(sizes) > _KEPT_FILES and sum(sizes) > _KEPT_BYTES:
            del self._kept[next(iter(self._kept))], sizes[0]
        rows = read_rows(self._folder, f"{self._table}/{name}", self._files[name])
        if name in self._unseen:
            self._places |= {key: (name, run) for key, run in self._keyed(rows).items()}
            del self._unseen[name]
        return self._opened(rows)


def joined(tables: list[pa.Table]) -> pa.Table:
    """Tables as one, though they differ in their diagnostics and types of array."""
    return pa.concat_tables(tables, promote_options="permissive")


def _digest_rows(table: pa.Table) -> dict[str, range]:
    return {digest: range(row, row + 1) for row, digest in enumerate(table["digest"].to_pylist())}


def _runs(table: pa.Table) -> dict[tuple[str, int], range]:
    """Each simulation's or fit's rows, which are adjacent."""
    sims = table["sim"].to_numpy()
    sets = table["set"].to_numpy() if "set" in table.column_names else np.full(len(sims), "")
    starts = np.flatnonzero(np.r_[True, (sims[1:] != sims[:-1]) | (sets[1:] != sets[:-1])])
    keys = zip(sets[starts].tolist(), sims[starts].tolist(), strict=True)
    return dict(zip(keys, map(range, starts, [*starts[1:], len(sims)]), strict=True))
