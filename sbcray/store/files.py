"""One Arrow file of a store, which is believed only if it is as it was written."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import xxhash

from sbcray.errors import SBCError
from sbcray.store.folder import Folder


@dataclass(frozen=True)
class Entry:
    """What is known of a file without reading it. Format 1 gives only the size.

    Attributes:
        sims: The first and last id of each range that its simulations lie in, in order.
    """

    size: int
    checksum: str | None = None
    sims: list[int] | None = None

    def may_hold(self, sim: int) -> bool:
        return self.sims is None or self.sims[0] <= sim <= self.sims[-1]

    def possible_sims(self) -> set[int]:
        ends = self.sims or []
        ranges = zip(ends[::2], ends[1::2], strict=True)
        return {sim for first, last in ranges for sim in range(first, last + 1)}


class Damage(SBCError):
    """A file is not as it was written. Its one argument says which, and how."""

    def __str__(self) -> str:
        return f"{super().__str__()} Restore it, or run the study again to remake what it held."


def checksum_of(*parts: bytes) -> str:
    checksum = xxhash.xxh3_64()
    for part in parts:
        checksum.update(part)
    return checksum.hexdigest()


def encoded(rows: pa.Table) -> list[bytes]:
    """A file's content, in parts that share the rows' memory."""
    parts: list[bytes] = []
    sink = SimpleNamespace(write=parts.append, closed=False)
    with pa.ipc.new_file(sink, rows.schema) as writer:
        writer.write_table(rows.combine_chunks())
    return parts


def entry_of(table: str, rows: pa.Table, *parts: bytes) -> Entry:
    """A file of simulations gets its exact ids, so that it can be made again if it is lost."""
    sims = np.unique(rows["sim"].to_numpy())
    after_gaps = np.flatnonzero(np.diff(sims) > 1) + 1
    ranges = np.split(sims, after_gaps) if table == "simulations" else [sims]
    ends = [int(end) for ids in ranges for end in (ids[0], ids[-1])]
    return Entry(sum(map(len, parts)), checksum_of(*parts), ends)


def read_rows(folder: Folder, path: str, entry: Entry) -> pa.Table:
    content = folder.read(path)
    check_size(folder, path, entry, None if content is None else len(content))
    if content and entry.checksum and entry.checksum != checksum_of(content):
        raise _damage(folder, path, "is damaged: its checksum has changed")
    try:
        rows = pa.ipc.open_file(pa.py_buffer(content)).read_all()
        if entry.checksum is None:  # Arrow would follow a wrong offset out of the file
            rows.validate(full=True)
    except (pa.ArrowException, OSError) as error:
        raise _damage(folder, path, f"is damaged: {error}") from None
    return rows


def check_size(folder: Folder, path: str, entry: Entry, size: int | None) -> None:
    if size is None:
        raise _damage(folder, path, "is missing")
    if size != entry.size:
        raise _damage(folder, path, f"is damaged: it has {size:,} bytes, not {entry.size:,}")


def _damage(folder: Folder, path: str, how: str) -> Damage:
    return Damage(f"The store's file {folder}/{path} {how}.")
