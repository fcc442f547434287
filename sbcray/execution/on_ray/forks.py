"""A forked process inherits its parent's connection to Ray, but not the threads that serve it.

Ray can be neither used nor started there. This file does not import Ray, so that every study can
load it before any fork.
"""

import os
import sys

_has_connected = False
_inherited = False


def note_connection() -> None:
    global _has_connected
    _has_connected = True


def inherited_ray() -> bool:
    return _inherited


def _after_fork() -> None:
    global _inherited
    is_initialized = getattr(sys.modules.get("ray"), "is_initialized", None)
    _inherited |= _has_connected or bool(is_initialized and is_initialized())


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
