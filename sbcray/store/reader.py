"""Reading a store, even while a run adds to it and merges its files."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from sbcray.errors import SBCError
from sbcray.interfaces import Simulation
from sbcray.store.arrays import ArrayFile, Roles
from sbcray.store.batch import COVARIATES, FITS, STATS, simulation_of
from sbcray.store.manifest import read_manifest

T = TypeVar("T")

_OPEN_FILES = 4


class Reader:
    """Tables as of one manifest, and simulations and draws as they are asked for.

    Files are mapped, not read, so memory does not grow with the draws. `owner` is kept alive for
    as long as the reader, for a temporary folder's sake.
    """

    def __init__(self, folder: Path, owner: object = None) -> None:
        self.folder, self._owner = folder, owner
        self.manifest = read_manifest(folder)
        self._index: dict[str, dict[tuple[str, int], tuple[str, range]]] = {}
        self._open: dict[str, ArrayFile] = {}

    def tables(self) -> tuple[pa.Table, pa.Table, pa.Table]:
        """Fits, stats, and the simulations' covariates, all as of one moment."""

        def read() -> tuple[pa.Table, pa.Table, pa.Table]:
            self._files("draws")  # so that damage shows now, and not hours into an analysis
            simulations = [COVARIATES.empty_table(), *self._files("simulations").values()]
            return (
                joined([FITS.empty_table(), *self._files("fits").values()]),
                joined([STATS.empty_table(), *self._files("stats").values()]),
                joined(simulations).select(COVARIATES.names),
            )

        return self._current(read)

    def sims(self) -> list[int]:
        """The ids of the stored simulations, in order."""
        return sorted(self.tables()[2]["sim"].unique().to_pylist())

    def simulation(self, sim: int, attempts: int = 1) -> Simulation:
        return simulation_of(self._current(lambda: self._arrays("simulations", "", sim)), attempts)

    def draws(self, fit_set: str, sim: int) -> Roles:
        return self._current(lambda: self._arrays("draws", fit_set, sim))

    def _current(self, read: Callable[[], T]) -> T:
        """Read, and follow the manifest if a merge has removed a file meanwhile."""
        while True:
            try:
                return read()
            except FileNotFoundError as error:
                manifest = read_manifest(self.folder)
                if manifest.id != self.manifest.id:
                    raise SBCError(
                        f"The store at {self.folder} was replaced. Load it again."
                    ) from None
                if manifest.files == self.manifest.files:
                    raise SBCError(f"The store's file {error.filename} is missing.") from None
                self.manifest, self._index = manifest, {}

    def _files(self, table: str) -> dict[str, pa.Table]:
        return {name: self._file(table, name) for name in self.manifest.files[table]}

    def _file(self, table: str, name: str) -> pa.Table:
        return read_file(self.folder / table / name, self.manifest.files[table][name])

    def _arrays(self, table: str, fit_set: str, sim: int) -> Roles:
        if table not in self._index:
            self._index[table] = {
                key: (name, rows)
                for name in self.manifest.files[table]
                for key, rows in _runs(self._file(table, name))
            }
        name, rows = self._index[table][fit_set, sim]
        file = self._open.pop(name) if name in self._open else ArrayFile(self._file(table, name))
        self._open[name] = file  # the most recently used comes last
        if len(self._open) > _OPEN_FILES:
            del self._open[next(iter(self._open))]
        return file.read(rows)


def read_file(path: Path, size: int) -> pa.Table:
    found = path.stat().st_size
    if found != size:
        raise SBCError(f"The store's file {path} is damaged: it has {found:,} bytes, not {size:,}.")
    try:
        with pa.memory_map(str(path)) as source:
            return pa.ipc.open_file(source).read_all()
    except FileNotFoundError as error:
        error.filename = str(path)
        raise
    except (pa.ArrowException, OSError) as error:
        raise SBCError(f"The store's file {path} is damaged: {error}") from None


def joined(tables: list[pa.Table]) -> pa.Table:
    """Tables as one, though backends differ in their diagnostics."""
    return pa.concat_tables(tables, promote_options="permissive")


def _runs(table: pa.Table) -> list[tuple[tuple[str, int], range]]:
    """Each simulation's or fit's rows, which are adjacent."""
    sims = table["sim"].to_numpy()
    sets = table["set"].to_numpy() if "set" in table.column_names else np.full(len(sims), "")
    starts = np.flatnonzero(np.r_[True, (sims[1:] != sims[:-1]) | (sets[1:] != sets[:-1])])
    keys = zip(sets[starts].tolist(), sims[starts].tolist(), strict=True)
    return list(zip(keys, map(range, starts, [*starts[1:], len(sims)]), strict=True))
