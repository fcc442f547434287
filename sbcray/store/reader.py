"""Reading a store, even while a run adds to it and merges its files."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from sbcray.errors import SBCError
from sbcray.interfaces import Simulation
from sbcray.store.arrays import ArrayFile, Roles
from sbcray.store.batch import COVARIATES, FITS, STATS, simulation_of
from sbcray.store.files import Damage, check_size, read_rows
from sbcray.store.folder import Folder, Temporary
from sbcray.store.location import Location, folder_at
from sbcray.store.manifest import Manifest, read_manifest
from sbcray.values import Array

T = TypeVar("T")

_KEYS = {"arrays": ["digest"], "simulations": ["sim"], "draws": ["set", "sim"]}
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
        self._lookups = {table: _Lookup(self.folder, manifest, table) for table in _KEYS}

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
            fits, stats = self._table("fits", FITS), self._table("stats", STATS)
            return fits, stats, self._table("simulations", COVARIATES)

        return self._current(read)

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
        roles = self._current(lambda: self._roles("simulations", (sim,), sim))
        return simulation_of(roles, attempts)

    def draws(self, fit_set: str, sim: int) -> Roles:
        return self._current(lambda: self._roles("draws", (fit_set, sim), sim))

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

    def _table(self, table: str, schema: pa.Schema) -> pa.Table:
        files = self.manifest.files[table]

        def read(name: str) -> pa.Table:
            rows = read_rows(self.folder, f"{table}/{name}", files[name])
            return _covariates(rows) if table == "simulations" else rows

        return joined([schema.empty_table(), *self.folder.each(read, files)])

    def _roles(self, table: str, key: tuple[Any, ...], sim: int) -> Roles:
        def shared(digest: str) -> Array:
            file, rows = self._lookups["arrays"].find((digest,), sim)
            return file.elements(rows.start)

        file, rows = self._lookups[table].find(key, sim)
        return file.read(rows, shared)


class _Lookup:
    """Finds a key's rows in one table, reading as few of its files as it can."""

    def __init__(self, folder: Folder, manifest: Manifest, table: str) -> None:
        self._folder, self._table, self._files = folder, table, manifest.files[table]
        self._unseen = dict(self._files)
        self._places: dict[tuple[Any, ...], tuple[str, range]] = {}
        self._kept: dict[str, ArrayFile] = {}

    def find(self, key: tuple[Any, ...], sim: int) -> tuple[ArrayFile, range]:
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

    def _file(self, name: str) -> ArrayFile:
        file = self._kept.pop(name) if name in self._kept else self._read(name)
        self._kept[name] = file  # the most recently used comes last
        return file

    def _read(self, name: str) -> ArrayFile:
        sizes = [self._files[kept].size for kept in (*self._kept, name)]
        while len(sizes) > _KEPT_FILES and sum(sizes) > _KEPT_BYTES:
            del self._kept[next(iter(self._kept))], sizes[0]
        rows = read_rows(self._folder, f"{self._table}/{name}", self._files[name])
        if name in self._unseen:
            self._places |= {key: (name, run) for key, run in _runs(rows, self._table)}
            del self._unseen[name]
        return ArrayFile(rows)


def joined(tables: list[pa.Table]) -> pa.Table:
    """Tables as one, though they differ in their diagnostics and types of array."""
    return pa.concat_tables(tables, promote_options="permissive")


def _covariates(simulations: pa.Table) -> pa.Table:
    """A copy, since a view would hold on to the whole file."""
    present = [name for name in COVARIATES.names if name in simulations.column_names]
    return simulations.select(present).take(np.arange(len(simulations)))


def _runs(rows: pa.Table, table: str) -> Iterator[tuple[tuple[Any, ...], range]]:
    """Each key with its rows, which are adjacent."""
    columns = [rows[name].to_numpy() for name in _KEYS[table]]
    changes = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    starts = np.flatnonzero(np.r_[True, changes])
    keys = zip(*(column[starts].tolist() for column in columns), strict=True)
    return zip(keys, map(range, starts, [*starts[1:], len(rows)]), strict=True)
