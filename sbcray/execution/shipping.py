"""Sending a job to workers that may have none of the user's files."""

import io
import pickle
import pkgutil
import sys
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from sbcray.errors import SBCError, headline
from sbcray.local_code import imported_inside, is_local, local_modules
from sbcray.streams import global_generator_name
from sbcray.usercode.libraries import version


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the user's modules that functions import in their bodies."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.imported: dict[str, ModuleType] = {}

    def reducer_override(self, obj: Any) -> Any:
        if name := global_generator_name(obj):
            return pkgutil.resolve_name, (name,)
        if isinstance(obj, FunctionType) and is_local(obj.__globals__.get("__name__")):
            self.imported |= {m.__name__: m for m in imported_inside(obj) if _travels(m)}
        return super().reducer_override(obj)


def pack(obj: object) -> bytes:
    """Pickle `obj`, with the user's own code by value: as it is now, not as it is on disk."""
    # Pickle looks for a ufunc in the first module that has it, and this is the script's alias.
    if "__mp_main__" in sys.modules:
        sys.modules["__mp_main__"] = sys.modules.pop("__mp_main__")
    registered = cloudpickle.list_registry_pickle_by_value()
    imported: dict[str, ModuleType] = {}
    while True:
        modules = [m for m in local_modules() if _travels(m) and m.__name__ not in registered]
        pickler = _Pickler(file := io.BytesIO())
        try:
            for module in modules:
                cloudpickle.register_pickle_by_value(module)
            pickler.dump((imported, obj))
        except Exception as error:
            raise SBCError(
                f"The generator or backend cannot be sent to the workers ({headline(error)}). "
                "Open files, locks and compiled objects belong in a plug-in's setup method. "
                "Or run with workers=0."
            ) from error
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)
        if pickler.imported.keys() <= imported.keys():
            return file.getvalue()
        imported |= pickler.imported


def unpack(payload: bytes) -> Any:
    imported, obj = pickle.loads(payload)
    sys.modules.update(imported)
    return obj


def _travels(module: ModuleType) -> bool:
    """An editable install is a library too, and a library may not survive pickling by value."""
    top = module.__name__.partition(".")[0]
    return top != "__main__" and version(top) is None
