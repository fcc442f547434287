"""Adding to a store so that it opens, whole, whenever the process dies."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

from sbcray.store.batch import Batch
from sbcray.store.files import Entry, encoded, entry_of, read_rows
from sbcray.store.folder import UNFINISHED, Folder
from sbcray.store.location import Location, folder_at
from sbcray.store.manifest import FILE_NAME, TABLES, Manifest, find_manifest, write_manifest
from sbcray.store.reader import joined

Key = tuple[str, int]
"""A fit's set and simulation."""

SMALL_BYTES = 16 * 2**20
MOST_SMALL_FILES = 16


class Writer:
    """Buffers batches, and commits them every `folder.commit_seconds`.

    Attributes:
        manifest: What the next commit will record. Replace it to change the store's settings.
        replacing: Some of the coming fits take the place of failed ones.
        digests: Those of arrays that need not be stored again.
        present: The paths of the tables' files. A commit removes those that it does not list.
    """

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.replacing = False
        self.digests: set[str] = set()
        self._pending: list[Batch] = []
        self._bytes = 0
        self._flushed = time.monotonic()
        # Listed only now, so that a writer that has lost its claim removes no file of the next.
        self.present = set().union(*folder.each(self._own_files, TABLES))

    def _own_files(self, table: str) -> set[str]:
        names = self.folder.sizes(table)
        return {f"{table}/{n}" for n in names if FILE_NAME.fullmatch(n.removesuffix(UNFINISHED))}

    def add(self, batch: Batch | None) -> None:
        """Take a batch, or with None only check whether a commit is due."""
        if batch is not None:
            batch = replace(batch, arrays=self.new_arrays(batch.arrays))
            self._pending.append(batch)
            self._bytes += sum(getattr(batch, table).get_total_buffer_size() for table in TABLES)
        waited = time.monotonic() - self._flushed
        if self._bytes > SMALL_BYTES or waited > self.folder.commit_seconds:
            self.flush()

    def new_arrays(self, rows: pa.Table) -> pa.Table:
        """The rows of `arrays` that the store lacks. From now on they count as stored."""
        digests = rows["digest"].to_pylist()
        new = [digest not in self.digests for digest in digests]
        self.digests.update(digests)
        return rows if all(new) else rows.filter(pa.array(new))

    def flush(self) -> None:
        if self._pending:
            self.commit()

    def commit(self) -> None:
        """Write new files, then the manifest that lists them, then remove what it does not."""
        files = dict(zip(TABLES, self.folder.each(self._written, TABLES), strict=True))
        manifest = replace(self.manifest, files=files)
        write_manifest(self.folder, manifest)
        # One statement: an interrupt before it repeats the commit, and cannot double a fit.
        self.manifest, self._pending, self._bytes = manifest, [], 0
        listed = {f"{table}/{name}" for table in TABLES for name in files[table]}
        self.folder.each(self.folder.remove, self.present - listed)
        self.present, self._flushed = listed, time.monotonic()

    def new_file(self, table: str, rows: pa.Table) -> dict[str, Entry]:
        """Write a file if there are any rows. It counts once the manifest lists it."""
        if not len(rows):
            return {}
        name, parts = f"{secrets.token_hex(8)}.arrow", encoded(rows)
        self.present.add(f"{table}/{name}")
        self.folder.write(f"{table}/{name}", *parts)
        return {name: entry_of(table, rows, *parts)}

    def _written(self, table: str) -> dict[str, Entry]:
        files = self.manifest.files[table]
        new = [rows for batch in self._pending if len(rows := getattr(batch, table))]
        if not new:
            return files
        replacing = self.replacing and table == "fits"
        merged = list(files) if replacing else _due_for_merging(files)
        old = [read_rows(self.folder, f"{table}/{name}", files[name]) for name in merged]
        rows = joined([*old, *new])
        if table == "simulations":  # so that the file's checksum does not depend on the workers
            rows = rows.sort_by("sim")
        kept = {name: entry for name, entry in files.items() if name not in merged}
        return kept | self.new_file(table, _latest(rows) if replacing else rows)


def _due_for_merging(files: dict[str, Entry]) -> list[str]:
    small = {name: entry.size for name, entry in files.items() if entry.size < SMALL_BYTES}
    is_due = len(small) >= MOST_SMALL_FILES or sum(small.values()) >= SMALL_BYTES
    return list(small) if is_due else []


def keys_of(rows: pa.Table) -> Iterator[Key]:
    return zip(rows["set"].to_pylist(), rows["sim"].to_pylist(), strict=True)


def _latest(fits: pa.Table) -> pa.Table:
    return fits.take(sorted({key: row for row, key in enumerate(keys_of(fits))}.values()))


@contextmanager
def writing(store: Folder | Location, new: Manifest) -> Iterator[Writer]:
    """The store's one writer. `new` is its manifest if it has none yet.

    What was added is committed on the way out, after an error or an interrupt too.
    """
    folder = folder_at(store)
    find_manifest(folder)  # before the claim leaves a file in someone else's folder
    with folder.claimed():
        if (manifest := find_manifest(folder)) is None:
            write_manifest(folder, manifest := new)
        for table in TABLES:
            folder.make(table)
        writer = Writer(folder, manifest)
        try:
            yield writer
        finally:
            writer.flush()
