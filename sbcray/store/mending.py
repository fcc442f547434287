"""Before a run: check every file, and make the store whole again without deleting anything.

Lost simulations and shared arrays come from the generator, and must match their checksums. A fit
that has lost a part is set aside, until it is made again or the part comes back.
"""

import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import pyarrow as pa

from sbcray.errors import SBCError, logger
from sbcray.store.arrays import digests_of
from sbcray.store.aside import Files, copy_aside, groups_aside, rows_aside, set_aside
from sbcray.store.batch import Batch
from sbcray.store.files import Damage, Entry, checksum_of, encoded, entry_of, read_rows
from sbcray.store.manifest import FILE_NAME, TABLES, notice_lost_manifest
from sbcray.store.reader import joined
from sbcray.store.writer import Key, Writer, keys_of

Simulator = Callable[[Iterable[int]], Iterator[Batch]]
"""Draws the simulations that have these ids."""
Tables = Callable[[str], Iterator[pa.Table]]
"""Reads some files of the table that has this name."""

_PARTS_OF_A_FIT = "draws", "stats", "fits"


def mend(writer: Writer, simulator: Simulator) -> None:
    """It also tells the writer which arrays are stored, and gives checksums to format 1."""
    folder, listed = writer.folder, writer.manifest.files
    notice_lost_manifest(folder)
    sound = {table: _sound_files(writer, table) for table in TABLES}
    writer.manifest = replace(writer.manifest, files=sound)
    found = [path.split("/") for path in writer.present]
    if lost := _without(listed, sound):
        _restore_simulations(writer, lost["simulations"], simulator)
        _drop_broken_fits(writer)
        set_aside(folder, _without(listed, writer.manifest.files))
    # The next commit removes what is not listed, which may be a lost file that has come back.
    for table, name in found:
        if FILE_NAME.fullmatch(name) and name not in listed[table]:
            copy_aside(folder, table, name)
    for group in groups_aside(folder):
        _take_back(writer, group)
    if lost or _without(writer.manifest.files, listed):
        writer.commit()


def _sound_files(writer: Writer, table: str) -> dict[str, Entry]:
    folder, files = writer.folder, writer.manifest.files[table]

    def checked(name: str) -> Entry | None:
        path, entry = f"{table}/{name}", files[name]
        try:
            rows = read_rows(folder, path, entry)
        except Damage as damage:
            logger.warning("%s What it held is made again as it is needed.", *damage.args)
            return None
        if table == "arrays":
            writer.digests.update(rows["digest"].to_pylist())
        return entry if entry.checksum else entry_of(table, rows, folder.read(path) or b"")

    entries = zip(files, folder.each(checked, files), strict=True)
    return {name: entry for name, entry in entries if entry}


def _without(files: Files, others: Files) -> Files:
    """Empty if none is left."""
    left = {t: {k: v for k, v in files[t].items() if k not in others[t]} for t in TABLES}
    return left if any(left.values()) else {}


def _restore_simulations(writer: Writer, lost: dict[str, Entry], simulator: Simulator) -> None:
    """A file's checksum shows that its simulations are the ones that the fits were made on."""
    stored, remade = _stored_sims(writer), []
    for name, entry in lost.items():
        batches = simulator(sorted(entry.possible_sims() - stored))
        rows = joined([batch.simulations for batch in batches]).sort_by("sim")
        if checksum_of(*encoded(rows)) != entry.checksum:
            raise _not_the_same(writer, f"the file simulations/{name}")
        remade.append(rows)
    _restore_arrays(writer, remade, simulator)
    for rows in remade:
        writer.manifest.files["simulations"] |= writer.new_file("simulations", rows)


def _restore_arrays(writer: Writer, remade: list[pa.Table], simulator: Simulator) -> None:
    """Draw one simulation for each array that is lost. Its digest shows that it is the same."""
    lost = {
        digest: sim
        for rows in chain(_listed(writer, "simulations"), remade)
        for sim, digest in zip(rows["sim"].to_pylist(), digests_of(rows), strict=True)
        if digest and digest not in writer.digests
    }
    sims = sorted(set(lost.values()))
    # Drawn twice, as all must be right before any is written, and they may not fit in memory.
    given = {digest for batch in simulator(sims) for digest in digests_of(batch.arrays)}
    if changed := [sim for digest, sim in lost.items() if digest not in given]:
        raise _not_the_same(writer, f"an array of simulation {min(changed)}")
    for batch in simulator(sims):
        _add_arrays(writer, batch.arrays)


def _not_the_same(writer: Writer, what: str) -> SBCError:
    return SBCError(
        f"The store at {writer.folder} has lost {what}, and the generator does not give exactly "
        "that again, so the stored fits may be of other data. The store is unchanged. Restore the "
        "lost file or the generator that made it, or choose a new store. If an earlier release "
        "of sbcray wrote the file, only the file itself will do."
    )


def _add_arrays(writer: Writer, rows: pa.Table) -> None:
    writer.manifest.files["arrays"] |= writer.new_file("arrays", writer.new_arrays(rows))


def _drop_broken_fits(writer: Writer) -> None:
    whole = _whole_fits(writer, partial(_listed, writer))
    files = writer.manifest.files | {t: _only(writer, t, whole) for t in _PARTS_OF_A_FIT}
    # A new id, so that results which were read before cannot mix their ranks with new draws.
    writer.manifest = replace(writer.manifest, files=files, id=secrets.token_hex(8))


def _take_back(writer: Writer, group: Files) -> None:
    """List again the fits that are whole among these files, unless they have been made anew."""

    def read(table: str) -> Iterator[pa.Table]:
        return (rows_aside(writer.folder, table, *file) for file in group[table].items())

    for rows in read("arrays"):
        _add_arrays(writer, rows)
    present = {key for rows in _listed(writer, "fits") for key in keys_of(rows)}
    if back := _whole_fits(writer, read) - present:
        for table in _PARTS_OF_A_FIT:
            for rows in read(table):
                writer.manifest.files[table] |= _file_of(writer, table, rows, back)


def _whole_fits(writer: Writer, read: Tables) -> set[Key]:
    ranked, drawn = _whole(writer, read("stats")), _whole(writer, read("draws"))
    sets, sims, whole = writer.manifest.sets, _stored_sims(writer), set()
    for rows in read("fits"):
        for key, status in zip(keys_of(rows), rows["status"].to_pylist(), strict=True):
            fit_set, sim = key
            if fit_set not in sets or sim not in sims:  # an older manifest was put back
                continue
            has_draws = key in drawn or not sets[fit_set].keep_draws
            if status != "ok" or (key in ranked and has_draws):
                whole.add(key)
    return whole


def _whole(writer: Writer, files: Iterable[pa.Table]) -> set[Key]:
    """The keys that have rows, but for those that refer to a lost array."""
    present, broken = set(), set()
    for rows in files:
        for key, digest in zip(keys_of(rows), digests_of(rows), strict=True):
            present.add(key)
            if digest and digest not in writer.digests:
                broken.add(key)
    return present - broken


def _only(writer: Writer, table: str, keys: set[Key]) -> dict[str, Entry]:
    """A table's files, written anew where they have rows of other keys."""
    files: dict[str, Entry] = {}
    listed = writer.manifest.files[table].items()
    for (name, entry), rows in zip(listed, _listed(writer, table), strict=True):
        is_whole = keys.issuperset(keys_of(rows))
        files |= {name: entry} if is_whole else _file_of(writer, table, rows, keys)
    return files


def _file_of(writer: Writer, table: str, rows: pa.Table, keys: set[Key]) -> dict[str, Entry]:
    return writer.new_file(table, rows.filter(pa.array([key in keys for key in keys_of(rows)])))


def _stored_sims(writer: Writer) -> set[int]:
    return {sim for rows in _listed(writer, "simulations") for sim in rows["sim"].to_pylist()}


def _listed(writer: Writer, table: str) -> Iterator[pa.Table]:
    for name, entry in writer.manifest.files[table].items():
        yield read_rows(writer.folder, f"{table}/{name}", entry)
