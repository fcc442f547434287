"""Choosing which Ray to use."""

import ipaddress
import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import ray

from sbcray.errors import SBCError, headline
from sbcray.execution.on_ray import local_ray, presence


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Use the Ray at `address`, else the user's, else the environment's, else a private one.

    Only the private one is ever stopped, and it lasts until the process ends.
    """
    if presence.inherited_ray():
        raise SBCError(
            "This process was forked from one that had used Ray, and Ray cannot work in it. Leave "
            "out address and timeout, so that the run needs no Ray. Or make the "
            'pool with multiprocessing.get_context("spawn").'
        )
    with local_ray.no_default_start(), _session(_chosen(address)):
        presence.note_connection()
        try:
            yield
        except Exception as error:
            if ray.is_initialized():
                raise
            raise SBCError(
                "Ray was shut down during the run. Finished fits are kept in the study's store."
            ) from error


def starts_private(address: str | None) -> bool:
    return _chosen(address) in (None, "local") and not ray.is_initialized()


def _chosen(address: str | None) -> str | None:
    if address or (ray.is_initialized() and not local_ray.is_running()):
        return address
    return presence.address_in_environment()


def _session(address: str | None) -> AbstractContextManager[None]:
    if ray.is_initialized():
        private = local_ray.is_running()
        if address in (None, "local" if private else "auto") or _is_in_use(str(address)):
            return nullcontext()
        if not private:
            raise SBCError(
                f"This process already uses the Ray at {ray.get_runtime_context().gcs_address}, "
                f"not {address}. Leave `address` out, or call ray.shutdown() first."
            )
        local_ray.stop()
    return _private() if address in (None, "local") else _joined(str(address))


@contextmanager
def _private() -> Iterator[None]:
    local_ray.start()
    try:
        yield
    finally:
        if threading.current_thread() is not threading.main_thread():
            local_ray.stop()  # Ray's processes would die with this thread, unannounced


@contextmanager
def _joined(address: str) -> Iterator[None]:
    try:
        with local_ray.quiet_init():
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        source = ", which RAY_ADDRESS names" if address == os.environ.get("RAY_ADDRESS") else ""
        raise SBCError(
            f"No Ray cluster answered at {address}{source}: {headline(error)}\n"
            'To run on this machine alone, give address="local".'
        ) from error
    try:
        yield
    finally:
        with local_ray.quiet_init():
            ray.shutdown()  # only disconnects


def _is_in_use(address: str) -> bool:
    return _resolved(address) == _resolved(str(ray.get_runtime_context().gcs_address))


def _resolved(address: str) -> str:
    """One spelling of ``host:port``. As in Ray, loopback stands for this node."""
    host, _, port = address.rpartition(":")
    try:
        number = ipaddress.ip_address(socket.gethostbyname(host))
    except (OSError, ValueError):
        return address
    return f"{ray.util.get_node_ip_address() if number.is_loopback else number}:{port}"
