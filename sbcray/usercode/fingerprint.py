"""A hash of what an object would do, the same in every process.

Pickles will not serve: they name a module's functions without their code, and they vary with
file paths, line numbers and the order of sets. When in doubt, a fingerprint changes: that costs
a refit, where the other mistake costs a wrong verdict.
"""

import copy
import hashlib
import os
import pkgutil
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from types import CodeType
from typing import Any

import numpy as np

from sbcray.usercode.bytecode import makes_sets
from sbcray.usercode.code_parts import (
    Home,
    Importer,
    Library,
    Lookup,
    Member,
    Named,
    attribute,
    named_parts,
)
from sbcray.usercode.libraries import distributions_of, release
from sbcray.usercode.local_code import is_local, is_ours, local_folders, places_of
from sbcray.usercode.object_parts import Unreadable, cached_names, parts_of

Token = str | bytes

_ATOMS = (type(None), bool, int, float, complex, bytes, range, type(...))
_MARKS = (Home, Importer, Library, Lookup, Member, Named, Unreadable)
_SHORTEST_PREFIX = 3

# The objects for whose sake a further fingerprint is being taken. It may come back to them.
_open: ContextVar[frozenset[int]] = ContextVar("open", default=frozenset())


@dataclass
class Reach:
    """What some objects lead to.

    Attributes:
        libraries: Installed distributions.
        members: What is read of the user's modules, as ``module`` or ``module:name``.
        named: The top-level modules that may be imported by a name that is computed.
        looked_up: Each namespace that is read by computed names, and the names that those may be.
        unreadable: The classes of objects whose state is hidden.
        has_sets: Whether there is a set of text, or code that makes a set.
        has_code: Whether there is a function of the user's.
    """

    libraries: set[str] = field(default_factory=set)
    members: set[str] = field(default_factory=set)
    named: set[str] = field(default_factory=set)
    looked_up: list[tuple[Mapping[str, Any], list[str]]] = field(default_factory=list)
    unreadable: set[str] = field(default_factory=set)
    has_sets: bool = False
    has_code: bool = False


def fingerprint(*objects: object) -> str:
    """Covers the user's functions and classes, and every helper, module and value that they use.

    A library's count by name and version, and sbcray's own by name alone. Where some state cannot
    be read, no two fingerprints are the same.
    """
    walk = _Walk()
    digest = _digest(walk.everything(objects))
    return secrets.token_hex(8) if walk.reach.unreadable else digest


def readable_fingerprint(*objects: object) -> str:
    """Covers only the state that can be read."""
    return _digest(_Walk().everything(objects))


def reach(*objects: object) -> Reach:
    walk = _Walk(surveying=True)
    for _ in walk.everything(objects):
        pass
    return walk.reach


def _digest(tokens: Iterable[Token]) -> str:
    digest = hashlib.sha256()
    for token in tokens:
        data = token.encode(errors="surrogatepass") if isinstance(token, str) else token
        digest.update(len(data).to_bytes(8))
        digest.update(data)
    return digest.hexdigest()[:16]


class _Walk:
    """Takes objects apart into tokens. When `surveying`, only what it reaches is of interest."""

    def __init__(self, surveying: bool = False) -> None:
        self.reach = Reach()
        self._surveying = surveying
        self._seen: dict[int, tuple[int, object]] = {}
        self._releases: dict[str, str] = {}
        self._homes: dict[str, str] = {}
        self._texts: set[str] = set()
        self._namespaces: dict[int, Mapping[str, Any]] = {}
        self._imports_by_name = False

    def everything(self, root: object) -> Iterator[Token]:
        """The tokens of `root`, and then of all that its code may look up by any text in it."""
        tried: set[str] = set()
        yield from self._tokens(root)
        extent = None
        while extent != self._extent():
            extent, self.reach.looked_up = self._extent(), []
            for namespace in list(self._namespaces.values()):
                names = sorted(self._texts.intersection(namespace))
                self.reach.looked_up.append((namespace, names))
                yield from self._tokens(tuple((name, namespace[name]) for name in names))
            if self._imports_by_name:
                tops = _modules_named_by(self._texts - tried)
                tried |= self._texts
                yield from self._tokens(tuple(map(Named, tops)))

    def _extent(self) -> tuple[int, int, bool]:
        return len(self._texts), len(self._namespaces), self._imports_by_name

    def _tokens(self, root: object) -> Iterator[Token]:
        waiting: list[Any] = [root]
        while waiting:
            obj = waiting.pop()
            kind = type(obj)
            if kind in _MARKS:
                waiting += reversed(self._noted(obj))
                continue
            yield "" if is_ours(kind.__module__) else kind.__name__
            if kind in _ATOMS:
                yield obj if kind is bytes else repr(obj)
            elif kind is str or isinstance(obj, PurePath):
                yield from self._text_tokens(str(obj))
            elif kind is tuple:  # never by identity: Python shares equal tuples as it pleases
                yield str(len(obj))
                waiting += reversed(obj)
            elif (kind is np.ndarray or isinstance(obj, np.generic)) and not obj.dtype.hasobject:
                elements = b"" if self._surveying else obj.tobytes()
                yield from (str(obj.dtype), str(obj.shape), elements)
            elif id(obj) in self._seen:
                yield f"#{self._seen[id(obj)][0]}"
            elif kind in (set, frozenset):
                self.reach.has_sets |= any(isinstance(element, str) for element in obj)
                yield from (str(len(obj)), *sorted(map(self._element_digest, obj)))
            else:
                self._seen[id(obj)] = len(self._seen), obj  # held, so that its id is not reused
                waiting.append(self._parts(obj))

    def _element_digest(self, element: object) -> str:
        """It must not depend on which of a set's elements came before."""
        seen, homes = len(self._seen), len(self._homes)
        digest = _digest(self._tokens(element))
        while len(self._seen) > seen:
            self._seen.popitem()
        while len(self._homes) > homes:
            self._homes.popitem()
        return digest

    def _text_tokens(self, text: str) -> Iterator[Token]:
        """A path inside the user's project counts from there, so that the folder can move."""
        for index, (folder, project) in enumerate(self._homes.items()):
            if project and (text == project or text.startswith(project + os.sep)):
                yield f"{index} {os.path.relpath(project, folder)}"
                yield text.removeprefix(project)
                return
        self._texts.add(text)
        yield from ("", text)

    def _noted(self, mark: Any) -> tuple[Any, ...]:
        """Record a mark, and give the parts that stand for it."""
        match mark:
            case Library(module):
                if module not in self._releases:
                    self._releases[module] = release(module)
                    self.reach.libraries.update(distributions_of(module))
                return (self._releases[module].encode(),)
            case Member(name, value):
                self.reach.members.add(name)
                return (value,)
            case Named(top) if top not in self.reach.named:
                self.reach.named.add(top)
                return top.encode(), named_parts(top)
            case Home({"__file__": str(file)} as namespace):
                folder = os.path.dirname(file)
                if folder not in self._homes:
                    self._homes[folder] = _project_folder(folder, namespace)
            case Lookup(namespace):
                self._namespaces[id(namespace)] = namespace
            case Importer():
                self._imports_by_name = True
            case Unreadable(kind):
                self.reach.unreadable.add(kind)
        return ()

    def _parts(self, obj: Any) -> tuple[Any, ...]:
        kind = type(obj)
        is_our_plugin = is_ours(kind.__module__) and hasattr(kind, "__fingerprint__")
        if self._surveying:
            self.reach.has_code |= kind is CodeType
            self.reach.has_sets |= kind is CodeType and makes_sets(obj)
            self.reach.libraries.update(obj.libraries if is_our_plugin else ())
            return parts_of(obj)
        if id(obj) in _open.get():
            return parts_of(obj)
        if is_our_plugin:
            with _opened(obj):
                return obj.__fingerprint__() or parts_of(obj)
        return *parts_of(obj), *_unexpected_cached_values(obj)


@contextmanager
def _opened(*objects: object) -> Iterator[None]:
    token = _open.set(_open.get() | set(map(id, objects)))
    try:
        yield
    finally:
        _open.reset(token)


def _unexpected_cached_values(obj: Any) -> list[tuple[str, Any]]:
    """Cached properties that were assigned, or were filled before the object changed."""
    if isinstance(obj, type) or not is_local(type(obj).__module__):
        return []
    attributes = attribute(obj, "__dict__", {})
    filled = [(name, attributes[name]) for name in sorted(cached_names(type(obj)) & {*attributes})]
    if not filled:
        return []
    try:
        emptied = copy.copy(obj)
        for name, _ in filled:
            vars(emptied).pop(name, None)
        fresh = copy.deepcopy(emptied)  # computing a property may change the object
        with _opened(obj, fresh):
            return [
                (name, value)
                for name, value in filled
                if fingerprint(value) != fingerprint(getattr(fresh, name))
            ]
    except Exception:
        return filled


def _project_folder(folder: str, namespace: Mapping[str, Any]) -> str:
    """A module's folder, or the highest one above it that the module keeps as a global."""
    held = {str(value) for value in namespace.values() if type(value) is str or _is_path(value)}
    above = [str(parent) for parent in Path(folder).parents[:-1]]
    return next((parent for parent in reversed(above) if parent in held), folder)


def _is_path(value: object) -> bool:
    return issubclass(type(value), PurePath)


def _modules_named_by(texts: set[str]) -> list[str]:
    """The top-level modules that these name, and those of the user's whose names they begin."""
    tops = {text.replace(":", ".").partition(".")[0] for text in texts}
    tops = {top for top in tops if top.isidentifier()}
    prefixes = tuple(top for top in tops if len(top) >= _SHORTEST_PREFIX)
    listed = [module.name for module in pkgutil.iter_modules(local_folders())]
    begun = {name for name in listed if name.startswith(prefixes)}
    return sorted(begun | {top for top in tops if top == "__main__" or places_of(top)})
