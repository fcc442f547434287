"""The folder for files that a store no longer lists. sbcray removes nothing from it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict

import pyarrow as pa

from sbcray.errors import logger
from sbcray.store.files import Damage, Entry, checksum_of, read_rows
from sbcray.store.folder import Folder
from sbcray.store.manifest import TABLES

ASIDE = "set-aside"

Files = dict[str, dict[str, Entry]]
"""For each table, its files by name."""


def copy_aside(folder: Folder, subfolder: str, name: str) -> None:
    if (content := folder.read(f"{subfolder}/{name}")) is not None:
        folder.write(f"{ASIDE}/{subfolder}.{name}", content)


def set_aside(folder: Folder, files: Files) -> None:
    """Copy them, and note that they belong together, with those among them that are lost."""
    for table in TABLES:
        for name in files[table]:
            copy_aside(folder, table, name)
    note = json.dumps(files, default=asdict, indent=1).encode()
    folder.write(f"{ASIDE}/{checksum_of(note)}.json", note)


def groups_aside(folder: Folder) -> Iterator[Files]:
    """For each call of `set_aside`, those of its files that are here and undamaged."""
    names = folder.sizes(ASIDE).keys()
    for note in sorted(name for name in names if name.endswith(".json")):
        content = folder.read(f"{ASIDE}/{note}") or b""
        if note != f"{checksum_of(content)}.json":
            logger.warning("The store's file %s/%s/%s is damaged.", folder, ASIDE, note)
            continue
        sound: Files = {table: {} for table in TABLES}
        for table, files in json.loads(content).items():
            for name in (name for name in files if f"{table}.{name}" in names):
                with suppress(Damage):
                    rows_aside(folder, table, name, entry := Entry(**files[name]))
                    sound[table][name] = entry
        yield sound


def rows_aside(folder: Folder, table: str, name: str, entry: Entry) -> pa.Table:
    return read_rows(folder, f"{ASIDE}/{table}.{name}", entry)
