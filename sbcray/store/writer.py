"""Adding to a store so that it opens, whole, whenever the process dies."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
from filelock import FileLock, Timeout

from sbcray.errors import SBCError
from sbcray.store.batch import Batch
from sbcray.store.manifest import (
    FILE_NAME,
    LOCK,
    TABLES,
    UNFINISHED,
    Manifest,
    atomic,
    find_manifest,
    write_manifest,
)
from sbcray.store.reader import joined, read_file

FLUSH_SECONDS = 1.0
SMALL_BYTES = 16 * 2**20
MOST_SMALL_FILES = 16


class Writer:
    """Buffers batches, and commits them about every second.

    Attributes:
        manifest: What the next commit will record. Replace it to change the store's settings.
        replacing: Some of the coming fits take the place of failed ones.
    """

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.replacing = False
        self._pending: list[Batch] = []
        self._bytes = 0
        self._flushed = time.monotonic()

    def add(self, batch: Batch | None) -> None:
        """Take a batch, or with None only check whether a commit is due."""
        if batch is not None:
            self._pending.append(batch)
            self._bytes += sum(getattr(batch, table).get_total_buffer_size() for table in TABLES)
        if self._bytes > SMALL_BYTES or time.monotonic() - self._flushed > FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        if self._pending:
            self.commit()

    def commit(self) -> None:
        """Write new files, then the manifest that lists them, then remove what it does not."""
        with disk_errors(self.folder):
            files = {table: self._written(table) for table in TABLES}
            manifest = replace(self.manifest, files=files)
            write_manifest(self.folder, manifest)
            # One statement: an interrupt before it repeats the commit, and cannot double a fit.
            self.manifest, self._pending, self._bytes = manifest, [], 0
            self._flushed = time.monotonic()
            self.sweep()

    def sweep(self) -> None:
        """Remove files that a merge replaced, or that a killed run never committed."""
        for table in TABLES:
            for path in (self.folder / table).iterdir():
                ours = FILE_NAME.fullmatch(path.name.removesuffix(UNFINISHED))
                if ours and path.name not in self.manifest.files[table]:
                    # Windows keeps a file that a reader has open, until a later sweep.
                    with suppress(PermissionError):
                        path.unlink()

    def _written(self, table: str) -> dict[str, int]:
        files = self.manifest.files[table]
        new = [rows for batch in self._pending if len(rows := getattr(batch, table))]
        if not new:
            return files
        replacing = self.replacing and table == "fits"
        merged = {name: size for name, size in files.items() if size < SMALL_BYTES or replacing}
        if not (
            replacing or len(merged) >= MOST_SMALL_FILES or sum(merged.values()) >= SMALL_BYTES
        ):
            merged = {}
        rows = joined([*(read_file(self.folder / table / n, s) for n, s in merged.items()), *new])
        path = self.folder / table / f"{secrets.token_hex(8)}.arrow"
        with atomic(path) as file, pa.ipc.new_file(file, rows.schema) as sink:
            sink.write_table((_latest(rows) if replacing else rows).combine_chunks())
        kept = {name: size for name, size in files.items() if name not in merged}
        return kept | {path.name: path.stat().st_size}


def _latest(fits: pa.Table) -> pa.Table:
    keys = zip(fits["set"].to_pylist(), fits["sim"].to_pylist(), strict=True)
    return fits.take(sorted({key: row for row, key in enumerate(keys)}.values()))


@contextmanager
def writing(folder: Path, new: Manifest) -> Iterator[Writer]:
    """The store's one writer. `new` is its manifest if it has none yet.

    What was added is committed on the way out, after an error or an interrupt too.
    """
    find_manifest(folder)  # before the lock leaves a file in someone else's folder
    lock = FileLock(folder / LOCK, timeout=0)
    with disk_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise SBCError(
                f"Another run is writing to the store at {folder}. Wait for it, or choose "
                "another store; sbcray.load can read this one meanwhile."
            ) from None
    try:
        with disk_errors(folder):
            if (manifest := find_manifest(folder)) is None:
                write_manifest(folder, manifest := new)
            for table in TABLES:
                (folder / table).mkdir(exist_ok=True)
        writer = Writer(folder, manifest)
        try:
            yield writer
        finally:
            writer.flush()
    finally:
        lock.release()


@contextmanager
def disk_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SBCError(
            f"The store at {folder} cannot be written: {error.strerror or error}. What it held "
            "is intact, and the same call will carry on once that is mended."
        ) from error
