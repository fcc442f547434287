"""Costly values that a generator keeps in the store, such as draws from a prior."""

import re
from collections.abc import Callable

from sbcray.errors import logger
from sbcray.store.arrays import ArrayFile, ArrayRows
from sbcray.store.aside import copy_aside
from sbcray.store.files import Damage, Entry, checksum_of, encoded, read_rows
from sbcray.store.folder import Folder
from sbcray.values import Values

_CACHE = "cache"
# The cache is read before there is a manifest, so a file's checksum is in its name.
_NAME = re.compile(r"(?P<key>.+?)(\.(?P<checksum>[0-9a-f]{16}))?\.arrow")


class Cache:
    """Called with a key and a function, it gives the function's values, computing them once."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._new: dict[str, Values] = {}

    def __call__(self, key: str, compute: Callable[[], Values]) -> Values:
        if key in self._new:
            return self._new[key]
        for name, entry in self._files(key).items():
            try:
                rows = read_rows(self._folder, f"{_CACHE}/{name}", entry)
            except Damage as damage:
                logger.warning("%s What it held is computed again.", *damage.args)
                continue
            values = ArrayFile(rows).read(range(len(rows)))[_CACHE]
            if entry.checksum is None:  # of format 1, and to be saved with one
                self._new[key] = values
            return values
        self._new[key] = compute()
        return self._new[key]

    def save(self) -> None:
        """Only the store's writer may call this."""
        for key, values in list(self._new.items()):
            rows = ArrayRows()
            rows.add(0, {_CACHE: values})
            parts = encoded(rows.table())
            name = f"{key}.{checksum_of(*parts)}.arrow"
            earlier = self._files(key).keys()
            for other in earlier:
                copy_aside(self._folder, _CACHE, other)
            self._folder.write(f"{_CACHE}/{name}", *parts)
            for other in earlier - {name}:
                self._folder.remove(f"{_CACHE}/{other}")
            del self._new[key]

    def _files(self, key: str) -> dict[str, Entry]:
        files = {}
        for name, size in self._folder.sizes(_CACHE).items():
            parts = _NAME.fullmatch(name)
            if parts and parts["key"] == key:
                files[name] = Entry(size, parts["checksum"])
        return files
