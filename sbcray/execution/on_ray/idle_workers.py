"""The private Ray's workers, kept between jobs so that the next one starts at once."""

from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError

_ANSWER_SECONDS = 2

_kept: list[tuple[object, Any]] = []


def keep(actor: Any, kind: object) -> None:
    """It will serve a job of an equal `kind`."""
    actor.rest.remote()
    _kept.append((_with_session(kind), actor))


def take(kind: object) -> Any:
    """A worker of that kind that can serve another job. With none, the others end to make room."""
    kind = _with_session(kind)
    for entry in [entry for entry in _kept if entry[0] == kind]:
        _kept.remove(entry)
        with suppress(RayError):  # it has ended itself, or was killed
            if ray.get(entry[1].wake.remote(), timeout=_ANSWER_SECONDS):
                return entry[1]
    _kept.clear()  # Ray ends an actor whose last handle is dropped
    return None


def _with_session(kind: object) -> object:
    return ray.get_runtime_context().get_node_id(), kind
