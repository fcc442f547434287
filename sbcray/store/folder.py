"""Where a store's files are kept: what the store needs of such a place, and the local disk."""

import os
import shutil
import tempfile
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import ClassVar, TypeVar

from filelock import FileLock, Timeout

from sbcray.errors import SBCError

T = TypeVar("T")
R = TypeVar("R")

MANIFEST = "manifest.json"
LOCK = "writer.lock"
UNFINISHED = ".unfinished"

_SHARING_SECONDS = 5


class Folder(ABC):
    """Files by their paths within the store. Whatever goes wrong is an `SBCError`."""

    commit_seconds: ClassVar[float]
    """How long a writer lets finished fits wait."""
    location: Path | str
    """What a user would pass as `store`."""

    @abstractmethod
    def sizes(self, subfolder: str = "") -> dict[str, int]:
        """The names directly in it, and the size of each that is a file."""

    @abstractmethod
    def read(self, path: str) -> bytes | None:
        """None if there is no such file."""

    @abstractmethod
    def write(self, path: str, *parts: bytes) -> None:
        """The file appears, or changes, only when it is whole and will last."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Remove a file, if it is there."""

    @abstractmethod
    def make(self, subfolder: str) -> None:
        """Have it there, even while it is empty."""

    @abstractmethod
    def claimed(self) -> AbstractContextManager[None]:
        """Be the one writer, or raise `taken`."""

    def each(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Map a function that reads or writes files."""
        return list(map(function, items))

    def __str__(self) -> str:
        return str(self.location)

    def taken(self) -> SBCError:
        return SBCError(
            f"Another run is writing to the store at {self}. Wait for it, or choose "
            "another store; sbcray.load can read this one meanwhile."
        )

    def cannot_be(self, done: str, reason: object) -> SBCError:
        return SBCError(
            f"The store at {self} cannot be {done}: {reason}. What it held "
            "is intact, and the same call will carry on once that is mended."
        )


class Disk(Folder):
    commit_seconds = 1

    def __init__(self, path: Path) -> None:
        self.location: Path = path

    def sizes(self, subfolder: str = "") -> dict[str, int]:
        if self.location.is_file():
            raise SBCError(f"The store must be a folder, but {self} is a file.")
        sizes = {}
        with self._errors("read"), suppress(FileNotFoundError):
            for path in (self.location / subfolder).iterdir():
                with suppress(FileNotFoundError):  # a writer has just removed it
                    sizes[path.name] = _in_turn(path.stat).st_size
        return sizes

    def read(self, path: str) -> bytes | None:
        # Not mapped: a mapped file that is then cut kills the process, and Windows keeps it.
        with self._errors("read"):
            try:
                return _in_turn((self.location / path).read_bytes)
            except FileNotFoundError:
                return None

    def write(self, path: str, *parts: bytes) -> None:
        final, unfinished = self.location / path, self.location / (path + UNFINISHED)
        with self._errors("written"):
            final.parent.mkdir(exist_ok=True)
            try:
                with unfinished.open("wb") as file:
                    file.writelines(parts)
                    file.flush()
                    os.fsync(file.fileno())
                _in_turn(lambda: unfinished.replace(final))
            finally:
                unfinished.unlink(missing_ok=True)
            _flush(final.parent)

    def remove(self, path: str) -> None:
        # Windows keeps a file that a reader has open. The next run removes it.
        with self._errors("written"), suppress(PermissionError):
            (self.location / path).unlink(missing_ok=True)

    def make(self, subfolder: str) -> None:
        with self._errors("written"):
            (self.location / subfolder).mkdir(exist_ok=True)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        lock = FileLock(self.location / LOCK, timeout=0)
        with self._errors("written"):
            self.location.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise self.taken() from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def _errors(self, done: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            file = f" ({error.filename})" if error.filename else ""
            raise self.cannot_be(done, f"{error.strerror or error}{file}") from error


class Temporary(Disk):
    """A folder that lasts as long as this object does, in the process that made it."""

    def __init__(self, files: dict[str, bytes] | None = None) -> None:
        super().__init__(Path(tempfile.mkdtemp(prefix="sbcray-store-")))
        weakref.finalize(self, _remove_own, self.location, os.getpid())
        for path, content in (files or {}).items():
            self.write(path, content)

    def files(self) -> dict[str, bytes]:
        """All that another `Temporary` needs to be a copy of this one."""
        paths = [self.location / MANIFEST, *self.location.glob("*/*.arrow")]
        return {path.relative_to(self.location).as_posix(): path.read_bytes() for path in paths}


def _remove_own(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        shutil.rmtree(path, ignore_errors=True)


def _flush(folder: Path) -> None:
    if os.name == "posix":  # Windows cannot open a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _in_turn(action: Callable[[], T]) -> T:
    """Windows refuses to replace a file that is being read, or to read one that is going."""
    deadline = time.monotonic() + _SHARING_SECONDS
    while os.name == "nt" and time.monotonic() < deadline:
        with suppress(PermissionError):
            return action()
        time.sleep(0.01)
    return action()
