"""The manifest, whose replacement is the one step that changes what a store holds."""

import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from sbcray.errors import SBCError, quoted

FORMAT = 2
MANIFEST = "manifest.json"
LOCK = "writer.lock"
TABLES = ("simulations", "draws", "stats", "fits")
FILE_NAME = re.compile(r"[0-9a-f]{16}\.arrow")
UNFINISHED = ".unfinished"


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
    screened: bool = False


@dataclass(frozen=True)
class Screening:
    """What the latest run's screen of one backend did.

    Attributes:
        caveat: Why the prior alone was not screened for some parameter.
        provisional: For each parameter whose findings cannot fail the verdict, why not.
        listing: The file, number and text of each line of the model that a diagnosis is about.
    """

    simulations: int = 0
    caveat: str = ""
    provisional: dict[str, str] = field(default_factory=dict)
    diagnoses: list[dict[str, Any]] = field(default_factory=list)
    listing: list[list[Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Dropped:
    """Fits of one backend that a filter left out, and how many of those had failed."""

    backend: str
    rule: str
    count: int
    failed: int


@dataclass(frozen=True)
class Manifest:
    """
    Attributes:
        seed: None in a store of saved results, which cannot be extended.
        generator: Its fingerprint and settings.
        backends: The set of fits that each backend's name stands for now.
        files: For each table, its files' names and sizes, oldest first.
    """

    seed: int | None
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    generator: dict[str, Any] = field(default_factory=dict)
    sets: dict[str, FitSet] = field(default_factory=dict)
    backends: dict[str, str] = field(default_factory=dict)
    alpha: float = 0.05
    share: float = 1
    stop_early: bool = False
    screens: dict[str, Screening] = field(default_factory=dict)
    dropped: list[Dropped] = field(default_factory=list)
    thinning: list[int] | None = None
    files: dict[str, dict[str, int]] = field(default_factory=lambda: {t: {} for t in TABLES})


def find_manifest(folder: Path) -> Manifest | None:
    """The manifest, or None where a store could be made. Someone else's folder is an error."""
    if not folder.exists():
        return None
    if not folder.is_dir():
        raise SBCError(f"The store must be a folder, but {folder} is a file.")
    # Listed first: a writer makes the manifest before anything else.
    others = sorted({p.name for p in folder.iterdir()} - {LOCK, MANIFEST + UNFINISHED, ".DS_Store"})
    if MANIFEST in others:
        return _parsed(folder / MANIFEST)
    if others:
        raise SBCError(
            f"{folder} is not an sbcray store: it has no {MANIFEST}, and holds "
            f"{quoted(others, 5)}. Choose a new or empty folder."
        )
    return None


def read_manifest(folder: Path) -> Manifest:
    if (manifest := find_manifest(folder)) is None:
        raise SBCError(f"There is no store at {folder}.")
    return manifest


def _parsed(path: Path) -> Manifest:
    try:
        fields = json.loads(path.read_bytes())
        version = fields.pop("sbcray_format")
        if version <= FORMAT:
            fields["sets"] = {key: FitSet(**value) for key, value in fields["sets"].items()}
            screens = fields.get("screens", {})
            fields["screens"] = {name: Screening(**value) for name, value in screens.items()}
            fields["dropped"] = [Dropped(**value) for value in fields["dropped"]]
            names = [name for table in TABLES for name in fields["files"][table]]
            if not all(map(FILE_NAME.fullmatch, names)):
                raise ValueError("it lists a file that sbcray did not name")
            return Manifest(**fields)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise SBCError(
            f"{path.parent} is not an sbcray store, or is damaged: {path.name} cannot be read "
            f"as a manifest ({error!r}). Choose a new or empty folder, or restore the file."
        ) from None
    raise SBCError(
        f"The store at {path.parent} has format version {version}, and this sbcray reads up to "
        f"{FORMAT}. Upgrade sbcray to open it."
    )


def write_manifest(folder: Path, manifest: Manifest) -> None:
    with atomic(folder / MANIFEST) as file:
        fields = {"sbcray_format": FORMAT} | asdict(manifest)
        file.write(json.dumps(fields, indent=1, default=repr).encode())


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """A file that appears under its name only when it is whole and on disk."""
    unfinished = path.with_name(path.name + UNFINISHED)
    try:
        with unfinished.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
    if os.name == "posix":  # Windows cannot open a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
