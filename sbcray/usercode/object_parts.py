"""What any object is made of, as far as its behaviour goes. Mostly, that is what pickle saves."""

import contextvars
import gc
import io
import logging
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

import cloudpickle
import numpy as np
from numpy.lib.npyio import NpzFile

from sbcray.streams import global_generator_name
from sbcray.usercode.bytecode import essence
from sbcray.usercode.code_parts import (
    BOOKKEEPING,
    Library,
    Lookup,
    Parts,
    attribute,
    class_parts,
    function_parts,
    is_native,
    library_name,
    module_parts,
)
from sbcray.usercode.local_code import is_local, is_ours

# They hold nothing that decides a result.
_STATELESS = (logging.Logger, type(threading.Lock()), type(threading.RLock()))
# Their wrappers give what the function gives, and fill with results or compiled code as they run.
_CACHES_AND_COMPILERS = ("cachetools", "jaxlib", "joblib", "numba")


@dataclass(frozen=True)
class Unreadable:
    """An object whose state is hidden in compiled code."""

    kind: str


def parts_of(obj: Any) -> Parts:
    if type(obj) is list:
        return tuple(obj)
    if type(obj) is dict:
        return tuple(obj.items())
    if name := global_generator_name(obj):
        return (name.encode(),)
    if callable(obj) and (known := library_name(obj) or _wrapper_parts(obj)):
        return known
    if isinstance(obj, CodeType):
        return essence(obj)
    if isinstance(obj, FunctionType):
        return function_parts(obj)
    if isinstance(obj, ModuleType):
        return module_parts(obj)
    if isinstance(obj, type):
        return class_parts(obj)
    if is_ours(type(obj).__module__):  # the names of our classes and attributes are free to change
        return _values_of_ours(obj)
    return type(obj), _special_parts(obj) or _pandas_parts(obj) or _pickled_parts(obj)


def _wrapper_parts(wrapper: Any) -> Parts | None:
    """A cache or a JIT compiler, without its warm state."""
    attributes = attribute(wrapper, "__dict__", {})
    if "__wrapped__" not in attributes:
        return None
    is_function = isinstance(wrapper, FunctionType)
    home = str(wrapper.__globals__.get("__name__") if is_function else type(wrapper).__module__)
    if home == "functools" and "registry" in attributes:  # singledispatch
        return (attributes["registry"],)
    is_cache = home == "functools" and hasattr(wrapper, "cache_info")
    if not (is_cache or home.partition(".")[0] in _CACHES_AND_COMPILERS):
        return None
    # Numba's options can change results, and so can signatures that it may not add to.
    options = attributes.get("targetoptions"), attributes.get("locals")
    signatures = None if attributes.get("_can_compile", True) else str(wrapper.signatures)
    return Library(home), attributes["__wrapped__"], options, signatures


def _values_of_ours(obj: Any) -> Parts:
    if isinstance(obj, tuple):
        return tuple(obj)
    cached = cached_names(type(obj))
    attributes = getattr(obj, "__dict__", None)
    if attributes is None:
        return _pickled_parts(obj)[1:]
    return tuple(value for name, value in attributes.items() if name not in cached)


def _special_parts(obj: Any) -> Parts | None:
    """For the kinds that pickle refuses, or saves with state that changes no result."""
    if isinstance(obj, MethodType):
        return obj.__func__, obj.__self__
    if isinstance(obj, classmethod | staticmethod):
        return (obj.__func__,)
    if isinstance(obj, property):
        return obj.fget, obj.fset
    if isinstance(obj, cached_property):
        return (obj.func,)
    if isinstance(obj, _STATELESS) or _is_output(obj):
        return (None,)
    if isinstance(obj, np.dtype | TypeVar):
        return (str(obj).encode(),)
    if isinstance(obj, np.vectorize):
        return obj.pyfunc, obj.otypes, obj.excluded, obj.signature
    if isinstance(obj, np.ufunc) and obj.__name__.endswith("(vectorized)"):
        return obj.nin, obj.nout, *gc.get_referents(obj)  # np.frompyfunc shows its function so only
    if getattr(obj, "__class__", None) is NpzFile and obj.zip:  # isinstance fails on `npz.f`
        return obj.allow_pickle, npz_members(obj)
    if isinstance(obj, weakref.ref):
        return (obj(),)
    if isinstance(obj, threading.local):
        return (vars(obj),)
    if isinstance(obj, contextvars.ContextVar):
        return (obj.get(None),)
    if obj is os.environ:
        return (Lookup(os.environ),)
    return None


def npz_members(npz: Any) -> dict[str, bytes]:
    """What ``np.load`` would read from an archive that it holds open, without the dates in it."""
    return {name: npz.zip.read(name) for name in npz.zip.namelist()}


def _is_output(obj: Any) -> bool:
    if not issubclass(type(obj), io.IOBase):  # isinstance would ask the object for its class
        return False
    return obj is sys.stdout or obj is sys.stderr or obj.closed or not obj.readable()


def _pandas_parts(obj: Any) -> Parts | None:
    """Labels and values. Merely reading a table fills caches that its pickle would show."""
    if "pandas" not in sys.modules:
        return None
    import pandas as pd

    if isinstance(obj, pd.DataFrame):
        return obj.index, obj.columns, obj.attrs, *(column.array for _, column in obj.items())
    if isinstance(obj, pd.Series):
        return obj.index, obj.name, obj.attrs, obj.array
    if isinstance(obj, pd.Index):
        return tuple(obj.names), getattr(obj, "freqstr", None), obj.to_flat_index().array
    if isinstance(obj, pd.Categorical):
        return obj.categories, obj.ordered, obj.codes
    if isinstance(obj, pd.api.extensions.ExtensionArray):
        return str(obj.dtype).encode(), np.asarray(obj.isna()), np.asarray(obj)
    return None


def _pickled_parts(obj: Any) -> Parts:
    try:
        reducer = cloudpickle.Pickler.dispatch_table.get(type(obj))
        reduced = reducer(obj) if reducer else obj.__reduce_ex__(4)
    except Exception:
        return _unpickled_parts(obj)
    if isinstance(reduced, str):  # a global of some module
        module = _module_holding(obj, reduced)
        if module and is_local(module):
            return reduced.encode(), _attributes(obj)
        return Library(module), f"{module}.{reduced}".encode(), _attributes(obj)
    builder, arguments, *rest = reduced
    state = _tidied(obj, rest[0]) if rest else None
    items = [tuple(part) for part in rest[1:] if isinstance(part, Iterator)]
    return builder, arguments, state, *items


def _unpickled_parts(obj: Any) -> Parts:
    kind = type(obj)
    if any(map(is_native, kind.__mro__[:-1])):
        return (Unreadable(f"{kind.__module__}.{kind.__qualname__}"),)
    return (_attributes(obj),)


def _attributes(obj: Any) -> Any:
    return _tidied(obj, object.__getstate__(obj))


def _module_holding(obj: Any, name: str) -> str:
    if isinstance(module := getattr(obj, "__module__", None), str):
        return module
    # SciPy's ufuncs do not say. Any module may have imported one, but a compiled one made it.
    for module_name, candidate in list(sys.modules.items()):
        members = getattr(candidate, "__dict__", {})
        if members.get(name) is obj and not str(members.get("__file__", ".py")).endswith(".py"):
            return module_name
    return ""


def _tidied(obj: Any, state: Any) -> Any:
    """A pickled state without cached properties, or the labels that functools.wraps copies."""
    if type(state) is tuple:
        return tuple(_tidied(obj, part) if type(part) is dict else part for part in state)
    if type(state) is not dict:
        return state
    left_out = BOOKKEEPING | cached_names(type(obj))
    return {name: value for name, value in state.items() if name not in left_out} or None


def cached_names(cls: type) -> set[str]:
    return {
        name
        for base in cls.__mro__[:-1]
        for name, member in vars(base).items()
        if type(member) is cached_property
    }
