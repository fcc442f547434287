"""Before a run: check every file, and drop the fits that are no longer whole, to be made again."""

import secrets
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from sbcray.errors import logger
from sbcray.store.arrays import digests_of
from sbcray.store.files import Damage, Entry, decoded, entry_of, read_rows
from sbcray.store.manifest import TABLES, notice_lost_manifest
from sbcray.store.writer import Writer

Key = tuple[str, int]
"""A fit's set and simulation. A simulation's own key has no set."""


def mend(writer: Writer) -> None:
    """It also tells the writer which arrays are stored, and gives checksums to format 1."""
    notice_lost_manifest(writer.folder)
    listed = writer.manifest.files
    sound = {table: _sound_files(writer, table) for table in TABLES}
    writer.manifest = replace(writer.manifest, files=sound)
    if all(sound[table].keys() == listed[table].keys() for table in TABLES):
        return
    sims = _whole(writer, "simulations")
    fits = _whole_fits(writer, sims)
    kept = {"simulations": sims, "draws": fits, "stats": fits, "fits": fits}
    files = sound | {table: _only(writer, table, keys) for table, keys in kept.items()}
    # A new id, so that results which were read before cannot mix their ranks with new draws.
    writer.manifest = replace(writer.manifest, files=files, id=secrets.token_hex(8))
    writer.commit()


def _sound_files(writer: Writer, table: str) -> dict[str, Entry]:
    folder, files = writer.folder, writer.manifest.files[table]

    def checked(name: str) -> Entry | None:
        path, entry = f"{table}/{name}", files[name]
        content = folder.read(path)
        try:
            rows = decoded(folder, path, entry, content)
        except Damage as damage:
            logger.warning("%s The fits that needed it will be made again.", damage.fault)
            return None
        if table == "arrays":
            writer.digests.update(rows["digest"].to_pylist())
        return entry_of(rows, content) if content and entry.checksum is None else entry

    entries = zip(files, folder.each(checked, files), strict=True)
    return {name: entry for name, entry in entries if entry}


def _whole_fits(writer: Writer, sims: set[Key]) -> set[Key]:
    """A fit goes with its simulation: nothing else shows which generator it was made for."""
    ranked, drawn = _whole(writer, "stats"), _whole(writer, "draws")
    whole = set()
    for _, rows in _files(writer, "fits"):
        for key, status in zip(_keys(rows), rows["status"].to_pylist(), strict=True):
            fit_set, sim = key
            has_draws = key in drawn or not writer.manifest.sets[fit_set].keep_draws
            if ("", sim) in sims and (status != "ok" or (key in ranked and has_draws)):
                whole.add(key)
    return whole


def _whole(writer: Writer, table: str) -> set[Key]:
    """The keys that a table has rows for, but for those that refer to a lost array."""
    present, broken = set(), set()
    for _, rows in _files(writer, table):
        for key, digest in zip(_keys(rows), digests_of(rows), strict=True):
            present.add(key)
            if digest and digest not in writer.digests:
                broken.add(key)
    return present - broken


def _only(writer: Writer, table: str, keys: set[Key]) -> dict[str, Entry]:
    """A table's files, written anew where they have rows of other keys."""
    files = {}
    for name, rows in _files(writer, table):
        keep = [key in keys for key in _keys(rows)]
        if all(keep):
            files[name] = writer.manifest.files[table][name]
        elif any(keep):
            files |= writer.new_file(table, rows.filter(pa.array(keep)))
    return files


def _files(writer: Writer, table: str) -> Iterator[tuple[str, pa.Table]]:
    for name, entry in writer.manifest.files[table].items():
        yield name, read_rows(writer.folder, f"{table}/{name}", entry)


def _keys(rows: pa.Table) -> Iterator[Key]:
    sets = rows["set"].to_pylist() if "set" in rows.column_names else [""] * len(rows)
    return zip(sets, rows["sim"].to_pylist(), strict=True)
