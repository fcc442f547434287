"""This machine's workers, kept between jobs so that the next one starts at once."""

import os
import sys
from typing import NamedTuple

from sbcray.execution.engine import Handle
from sbcray.execution.worker import Outfit


class _Resting(NamedTuple):
    handle: Handle
    session: str
    outfit: Outfit


_kept: list[_Resting] = []
_inherited: list[_Resting] = []


def keep(handle: Handle, session: str, outfit: Outfit) -> None:
    handle.call("rest")
    _kept.append(_Resting(handle, session, outfit))


def take(session: str, outfit: Outfit) -> Handle | None:
    """A worker that could serve such a job. With none, the others end to make room."""
    for resting in _suited(session, outfit):
        _kept.remove(resting)
        return resting.handle
    end_unsuited(session, outfit)
    return None


def end_unsuited(session: str, outfit: Outfit) -> list[Handle]:
    """Returns those that are left."""
    suited = _suited(session, outfit)
    for resting in _kept:
        if resting not in suited:
            resting.handle.kill()
    _kept[:] = suited
    return [resting.handle for resting in suited]


def _suited(session: str, outfit: Outfit) -> list[_Resting]:
    return [one for one in _kept if one.session == session and one.outfit.serves(outfit)]


def _leave_to_parent() -> None:
    """They are still held, since dropping an actor's handle writes to the parent's connection."""
    _inherited.extend(_kept)
    _kept.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_leave_to_parent)
