"""The manifest, whose replacement is the one step that changes what a store holds."""

import json
import re
import secrets
from dataclasses import asdict, dataclass, field
from typing import Any

from sbcray.errors import SBCError, logger, quoted
from sbcray.records import Diagnosis, Doubt, Stage
from sbcray.store import migrations
from sbcray.store.files import Entry, checksum_of
from sbcray.store.folder import LOCK, MANIFEST, UNFINISHED, Folder

FORMAT = 3
SPARE = "manifest.spare.json"
TABLES = ("arrays", "simulations", "draws", "stats", "fits")
FILE_NAME = re.compile(r"[0-9a-f]{16}\.arrow")


@dataclass(frozen=True)
class FitSet:
    """What made one set of fits. `backend` and `derived` hold fingerprints."""

    backend: str
    variables: list[str] | None
    derived: dict[str, str]
    keep_draws: bool
    settings: dict[str, Any]
    versions: dict[str, str]
    levels: dict[str, str] = field(default_factory=dict)
    stage: Stage = field(default_factory=Stage)


@dataclass(frozen=True)
class Screening:
    """What the latest run's screen of one backend did.

    Attributes:
        caveat: Why the prior alone was not screened for some parameter.
        listing: The file, number and text of each line of the model that a diagnosis is about.
    """

    simulations: int = 0
    caveat: str = ""
    diagnoses: list[Diagnosis] = field(default_factory=list)
    listing: list[list[Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Dropped:
    """Fits of one backend that a filter left out, and how many of those had failed.

    `by_status` says that its rule names that column, and so was meant to leave out failed fits.
    """

    backend: str
    rule: str
    count: int
    failed: int
    by_status: bool


@dataclass(frozen=True)
class Manifest:
    """
    Attributes:
        seed: None in a store of saved results, which cannot be extended.
        generator: Its fingerprint and settings.
        backends: The set of fits that each backend's name stands for now.
        last_fitted: Likewise for the latest run that made fits, which a screen leaves as it is.
        files: For each table, its files by name, oldest first.
        saving: Results are being saved here, and are not all in yet.
    """

    seed: int | None
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    generator: dict[str, Any] = field(default_factory=dict)
    sets: dict[str, FitSet] = field(default_factory=dict)
    backends: dict[str, str] = field(default_factory=dict)
    last_fitted: dict[str, str] = field(default_factory=dict)
    alpha: float = 0.05
    share: float = 1
    stop_early: bool = False
    screens: dict[str, Screening] = field(default_factory=dict)
    dropped: list[Dropped] = field(default_factory=list)
    thinning: list[int] | None = None
    saving: bool = False
    files: dict[str, dict[str, Entry]] = field(default_factory=lambda: {t: {} for t in TABLES})


def find_manifest(folder: Folder) -> Manifest | None:
    """The manifest, or None where a store could be made. Someone else's folder is an error."""
    # Listed first: a writer makes the manifest before anything else.
    others = sorted(folder.sizes().keys() - {LOCK, MANIFEST + UNFINISHED, ".DS_Store"})
    if not others:
        return None
    if MANIFEST not in others and SPARE not in others:
        raise SBCError(
            f"{folder} is not an sbcray store: it has no {MANIFEST}, and holds "
            f"{quoted(others, 5)}. Choose a new or empty folder."
        )
    faults = []
    for name in (MANIFEST, SPARE):
        try:
            return _read(folder, name)
        except _Unreadable as fault:
            faults.append(str(fault))
    raise SBCError(
        f"{folder} is not an sbcray store, or is damaged: {', and '.join(faults)}. "
        "Choose a new or empty folder, or restore the file."
    )


def read_manifest(folder: Folder) -> Manifest:
    if (manifest := find_manifest(folder)) is None:
        raise SBCError(f"There is no store at {folder}.")
    return manifest


def notice_lost_manifest(folder: Folder) -> None:
    """Say so if the spare stands in, as it may be one commit behind."""
    try:
        _read(folder, MANIFEST)
    except _Unreadable as fault:
        logger.warning("The store's file %s/%s. %s is read in its place.", folder, fault, SPARE)


def write_manifest(folder: Folder, manifest: Manifest) -> None:
    # No two commits may look alike to a bucket, which tells them apart by their content.
    head = {"sbcray_format": FORMAT, "commit": secrets.token_hex(8)}
    fields = json.loads(json.dumps(head | asdict(manifest), default=repr))  # as they will be read
    content = json.dumps(fields | {"checksum": _checksum(fields)}, indent=1).encode()
    folder.write(MANIFEST, content)
    folder.write(SPARE, content)


class _Unreadable(Exception):
    """Its text starts with the file's name."""


def _read(folder: Folder, name: str) -> Manifest:
    if (content := folder.read(name)) is None:
        raise _Unreadable(f"{name} is missing")
    try:
        fields = json.loads(content)
        version = fields["sbcray_format"]
        if version <= FORMAT:
            return _parsed(fields)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise _Unreadable(f"{name} is damaged ({error})") from None
    raise SBCError(
        f"The store at {folder} has format version {version}, and this sbcray reads up to "
        f"{FORMAT}. Upgrade sbcray to open it."
    )


def _parsed(fields: dict[str, Any]) -> Manifest:
    version = fields["sbcray_format"]
    if version == 1:
        migrations.from_format_1(fields)
    elif fields.pop("checksum") == _checksum(fields):
        del fields["commit"]
    else:
        raise ValueError("its checksum has changed")
    if version <= 2:
        migrations.from_format_2(fields)
    del fields["sbcray_format"]
    files = {table: _entries(fields["files"][table]) for table in TABLES}
    if not all(FILE_NAME.fullmatch(name) for names in files.values() for name in names):
        raise ValueError("it lists a file that sbcray did not name")
    records: dict[str, Any] = {
        "files": files,
        "sets": {key: _fit_set(**value) for key, value in fields["sets"].items()},
        "screens": {name: _screening(**value) for name, value in fields["screens"].items()},
        "dropped": [Dropped(**value) for value in fields["dropped"]],
    }
    return Manifest(**fields | records)


def _fit_set(stage: dict[str, Any], **rest: Any) -> FitSet:
    doubts = (Doubt(**each | {"names": tuple(each.get("names", ()))}) for each in stage["doubts"])
    return FitSet(stage=Stage(stage["kind"], tuple(doubts)), **rest)


def _screening(diagnoses: list[dict[str, Any]], **rest: Any) -> Screening:
    return Screening(diagnoses=[Diagnosis(**each) for each in diagnoses], **rest)


def _entries(files: dict[str, dict[str, Any]]) -> dict[str, Entry]:
    return {name: Entry(**entry) for name, entry in files.items()}


def _checksum(fields: dict[str, Any]) -> str:
    return checksum_of(json.dumps(fields).encode())
