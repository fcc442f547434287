"""The private Ray's workers, kept between runs so that the next one starts at once."""

from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError

_ANSWER_SECONDS = 2

_kept: list[tuple[object, Any]] = []


def keep(actor: Any, kind: object) -> None:
    """It will serve a run of an equal `kind`."""
    actor.rest.remote()
    _kept.append((_with_session(kind), actor))


def take(kind: object) -> list[Any]:
    """The workers of that kind that can serve another run. The others are ended."""
    kept, kind, taken = [_kept.pop() for _ in range(len(_kept))], _with_session(kind), []
    for actor in (actor for theirs, actor in kept if theirs == kind):
        with suppress(RayError):  # it has ended itself, or was killed
            if ray.get(actor.wake.remote(), timeout=_ANSWER_SECONDS):
                taken.append(actor)
    return taken  # Ray ends an actor whose last handle is dropped


def _with_session(kind: object) -> object:
    return ray.get_runtime_context().get_node_id(), kind
