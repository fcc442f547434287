"""Choosing which Ray to use, and how many workers it has room for."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import ray

from sbcray.errors import SBCError, headline
from sbcray.execution.on_ray import local_ray


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Use the Ray at `address`, else the one in use, else the job's, else a private one.

    Only the private one is ever stopped, and it lasts until the process ends.
    """
    if address and local_ray.is_running():
        local_ray.stop()
    if ray.is_initialized():
        if address not in (None, "auto") and address != (in_use := _address_in_use()):
            raise SBCError(
                f"This process already uses the Ray at {in_use}, not {address}. "
                "Leave `address` out, or call ray.shutdown() first."
            )
        yield
    elif starts_private(address):
        local_ray.start()
        try:
            yield
        finally:
            if threading.current_thread() is not threading.main_thread():
                local_ray.stop()  # Ray's processes would die with this thread, unannounced
    else:
        try:
            with local_ray.quiet_init():
                ray.init(address or "auto", log_to_driver=False, logging_level=logging.ERROR)
        except Exception as error:
            raise SBCError(f"No Ray cluster answered at {address}: {headline(error)}") from error
        try:
            yield
        finally:
            with local_ray.quiet_init():
                ray.shutdown()  # only disconnects


def starts_private(address: str | None) -> bool:
    in_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    return address in (None, "local") and not (in_job or ray.is_initialized())


def _address_in_use() -> str:
    return str(ray.get_runtime_context().gcs_address)


def room_for(cpus: float, gpus: float) -> int:
    """How many workers of that size fit on the live nodes."""
    needs = {kind: need for kind, need in (("CPU", cpus), ("GPU", gpus)) if need}
    nodes: list[dict[str, float]] = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    room = [min(has.get(kind, 0) / need for kind, need in needs.items()) for has in nodes]
    return sum(int(workers + 1e-9) for workers in room)
