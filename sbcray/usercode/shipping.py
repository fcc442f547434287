"""Sending a job to workers, so that they run the code that this process holds.

The user's modules go by value, since a worker may lack their files or find them edited. An
editable install is a library too, and may not survive that. So a worker imports it, and takes a
copy by value only if what it finds differs from what was sent for.
"""

import io
import os
import pickle
import pkgutil
import secrets
import sys
import zipfile
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from multiprocessing.reduction import ForkingPickler
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
from numpy.lib.npyio import NpzFile

from sbcray.errors import SBCError, headline, quoted
from sbcray.streams import global_generator_name
from sbcray.usercode.code_parts import attribute, lookup
from sbcray.usercode.fingerprint import Reach, reach, readable_fingerprint
from sbcray.usercode.libraries import version
from sbcray.usercode.local_code import imported_inside, is_local, local_modules
from sbcray.usercode.object_parts import npz_members

_THIS_PROCESS = secrets.token_hex(8)
_LRU_CACHE = type(lru_cache(abs))


@dataclass
class _Parcel:
    """
    Attributes:
        names: What `pickled` takes from editable installs, with `expected` its fingerprint.
        by_value: The same with those installs by value, if they can be pickled so.
    """

    sender: str
    pickled: bytes
    names: list[str] = field(default_factory=list)
    expected: str = ""
    by_value: bytes | None = None


def pack(obj: object, reached: Reach | None = None) -> bytes:
    """Pickle `obj`, with the user's own code as it is now, not as it is on disk.

    With what it has `reached`, that includes whatever it may find by a name that it computes.
    """
    # Pickle looks for a ufunc in the first module that has it, and this is the script's alias.
    if "__mp_main__" in sys.modules:
        sys.modules["__mp_main__"] = sys.modules.pop("__mp_main__")
    reached = reached or Reach()
    try:
        pickled, referred = _pickled(obj, reached, lambda module: not _is_editable(module))
    except Exception as error:
        raise SBCError(
            f"The generator or backend cannot be sent to the workers ({headline(error)}). "
            "Open files, locks and compiled objects belong in a plug-in's setup method. "
            "Or run with workers=0."
        ) from error
    parcel = _Parcel(_THIS_PROCESS, pickled)
    if referred:
        definitions = {name for name in referred if ":" in name}
        parcel.names = sorted(definitions | set(filter(_is_editable, reach(obj).members)))
        parcel.expected = _fingerprint_here(parcel.names)
        with suppress(Exception):
            parcel.by_value, _ = _pickled(obj, reached, lambda module: True)
    return pickle.dumps(vars(parcel))


def unpack(payload: bytes) -> Any:
    parcel = _Parcel(**pickle.loads(payload))
    if parcel.sender == _THIS_PROCESS:  # its modules must not give way to copies
        return pickle.loads(parcel.pickled)[1]
    file = io.BytesIO(parcel.pickled if _imports_alike(parcel) else _by_value(parcel))
    unpickler = pickle.Unpickler(file)
    modules, obj, _ = unpickler.load()
    sys.modules.update(modules)
    vars(sys.modules["__main__"]).update(unpickler.load())
    return obj


def _imports_alike(parcel: _Parcel) -> bool:
    try:
        return not parcel.names or _fingerprint_here(parcel.names) == parcel.expected
    except Exception:  # it is missing here, or was edited so that it cannot be imported
        return False


def _by_value(parcel: _Parcel) -> bytes:
    if parcel.by_value is None:
        raise SBCError(
            f"The editable package {quoted(sorted(set(map(_top, parcel.names))))} is not the same "
            "in a worker as in the calling process, and cannot be pickled to send it there. If "
            "its files were edited, restart Python. If the script sets something in it, set that "
            "in a plug-in's setup method. Or run with workers=0."
        )
    return parcel.by_value


def _fingerprint_here(names: list[str]) -> str:
    return readable_fingerprint(*map(pkgutil.resolve_name, names))


def _pickled(obj: object, reached: Reach, travels: Callable[[str], bool]) -> tuple[bytes, set[str]]:
    """A pickle of some modules and `obj`, and the names in the user's modules that it refers to."""
    imported = {m.__name__ for m in local_modules() if _top(m.__name__) in reached.named}
    readers = [_reader_of(*each) for each in reached.looked_up if each[0] is not os.environ]
    registered = cloudpickle.list_registry_pickle_by_value()
    while True:  # a module that is sent whole may hold functions that import others
        local = {module.__name__: module for module in local_modules()}
        by_value = {name: local[name] for name in local if name != "__main__" and travels(name)}
        unregistered = [module for name, module in by_value.items() if name not in registered]
        pickler = _Pickler(file := io.BytesIO(), by_value)
        try:
            for module in unregistered:
                cloudpickle.register_pickle_by_value(module)
            modules = {name: by_value[name] for name in imported & by_value.keys()}
            pickler.dump((modules, obj, readers))
            pickler.dump(_of_script(reached, pickler.referred))
        finally:
            for module in unregistered:
                cloudpickle.unregister_pickle_by_value(module)
        if pickler.imported <= imported:
            referred = pickler.referred | imported
            return file.getvalue(), set(filter(_is_editable, referred))
        imported |= pickler.imported


def _reader_of(namespace: Any, names: list[str]) -> Any:
    """A function takes along only the globals that it names, so this one names the others."""
    return eval(f"lambda: [{', '.join(filter(str.isidentifier, names))}]", namespace)


def _of_script(reached: Reach, referred: Collection[str]) -> dict[str, Any]:
    """What a worker's ``__main__`` must hold, for code and pickles that look there by name."""
    script = vars(sys.modules["__main__"])
    used = {*referred, *reached.members}
    names = [name for name in script if f"__main__:{name}" in used]
    names += [name for space, found in reached.looked_up if space is script for name in found]
    return {name: script[name] for name in names}


def send_code_to_pools() -> None:
    """Let a fit's own process pool take the user's functions, which no import could find there."""

    def by_value(pickler: object, obj: Any) -> Any:
        if isinstance(obj, FunctionType | type) and is_local(obj.__module__):
            return unpack, (pack(obj),)
        return NotImplemented

    ForkingPickler.reducer_override = by_value  # type: ignore[method-assign]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes what it meets of the user's code, and the modules that functions' bodies import."""

    def __init__(self, file: io.BytesIO, by_value: dict[str, ModuleType]) -> None:
        super().__init__(file)
        self._by_value = by_value
        self.imported: set[str] = set()
        self.referred: set[str] = set()

    def reducer_override(self, obj: Any) -> Any:
        if name := global_generator_name(obj):
            return pkgutil.resolve_name, (name,)
        if type(obj) is NpzFile and obj.zip:
            return _npz, (npz_members(obj), obj.allow_pickle, obj.pickle_kwargs)
        if self._intercepts_setstate(type(obj)):
            return _with_state_setter(obj.__reduce_ex__(self.proto))
        if isinstance(obj, ModuleType) and is_local(obj):
            self.referred.add(obj.__name__)
            if self._by_value.get(obj.__name__) is obj:
                return _reduced_module(obj)
        elif isinstance(obj, _LRU_CACHE) and obj.__module__ in ("__main__", *self._by_value):
            # By itself it would go by name, and the worker would read the function from disk.
            return _cached, (obj.__wrapped__, obj.cache_parameters())
        elif callable(obj):
            self._note_definition(obj)
        if isinstance(obj, FunctionType) and is_local(obj.__globals__.get("__name__")):
            self.imported |= {module.__name__ for module in imported_inside(obj)}
        return super().reducer_override(obj)

    def _intercepts_setstate(self, kind: type) -> bool:
        """Pickle asks a still empty object for ``__setstate__``, which few ``__getattr__`` bear."""
        if not hasattr(kind, "__getattr__") or hasattr(kind, "__setstate__"):
            return False
        has_reducer = issubclass(kind, type | ModuleType) or kind in self.dispatch_table
        return is_local(kind.__module__) and not has_reducer

    def _note_definition(self, obj: Any) -> None:
        module, name = attribute(obj, "__module__"), attribute(obj, "__qualname__")
        if not (isinstance(module, str) and isinstance(name, str) and is_local(module)):
            return
        if lookup(module, name) is obj:
            self.referred.add(f"{module}:{name}")


def _reduced_module(module: ModuleType) -> tuple[Any, ...]:
    """Filled after it is made, so that modules may import each other."""
    members = {name: value for name, value in vars(module).items() if name != "__builtins__"}
    return ModuleType, (module.__name__,), members


def _npz(members: dict[str, bytes], allow_pickle: bool, pickle_kwargs: Any) -> NpzFile:
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return NpzFile(file, allow_pickle=allow_pickle, pickle_kwargs=pickle_kwargs)


def _with_state_setter(reduced: Any) -> Any:
    """The setter is the sixth item of what ``__reduce__`` gives, and follows the state."""
    if isinstance(reduced, str) or len(reduced) in (2, 6):
        return reduced
    return *reduced, *[None] * (5 - len(reduced)), _set_state


def _set_state(obj: object, state: Any) -> None:
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(obj).update(attributes)
    for name, value in slots.items():
        object.__setattr__(obj, name, value)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _is_editable(name: str) -> bool:
    """Whether a name in the user's code belongs to a distribution."""
    top = _top(name)
    return top != "__main__" and top in sys.modules and version(top) is not None


def _top(name: str) -> str:
    return name.replace(":", ".").partition(".")[0]
