"""A private Ray for this process: loopback only, with no outside contact, gone at exit.

Ray's defaults listen on every interface and query cloud metadata addresses. Its public settings
are used wherever they serve. Every use of its internals is in this file, beside its reason, and
is held by a test in `test_private_ray.py`. `pyproject.toml` caps Ray's version for them.
"""

import atexit
import logging
import os
import secrets
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray import _raylet
from ray._private import auto_init_hook, node, ray_constants, services, utils, worker

from sbcray.execution.machine import allowed_cores
from sbcray.execution.on_ray import presence

_LOOPBACK = "127.0.0.1"
_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every platform, this means loopback only
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",
    "RAY_enable_metrics_collection": "0",
}
_OBJECT_STORE_BYTES = 512 * 2**20
_LONGEST_TEMP_PATH = 18  # Ray's socket paths below it must fit in 104 bytes
_REGISTRATION_SECONDS = 10

_folder: str | None = None


def is_running() -> bool:
    """Whether the Ray in use is the private one."""
    return ray.is_initialized() and presence.session() == presence.private_session


def folder() -> str:
    """Removed when the private Ray ends."""
    return _folder or tempfile.gettempdir()


def start() -> None:
    global _folder
    stop()
    _folder = tempfile.mkdtemp(prefix="sbcray-", dir=_short_temp_folder())
    with (
        quiet_init(),
        warnings.catch_warnings(action="ignore"),  # JAX warns of any fork, even one that execs
        mock.patch.dict(os.environ, _ENVIRONMENT),
        _token_authentication(_folder),
        _occupied_port() as port,
        # Privacy: Ray read the variable for loopback when it was imported, perhaps by the user.
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Speed: the autoscaler has no work here, and holds up the end of each script for a second.
        mock.patch.object(node.Node, "start_monitor"),
        # Speed: Ray looks for its new node once a second, which can double the time of a start.
        mock.patch.object(services, "get_node", partial(_once_registered, services.get_node)),
    ):
        ray.init(
            address="local",
            num_cpus=allowed_cores(),
            include_dashboard=False,
            dashboard_host=_LOOPBACK,
            dashboard_port=port,
            log_to_driver=False,
            logging_level=logging.CRITICAL,  # the occupied port is logged as an error
            object_store_memory=_OBJECT_STORE_BYTES,
            _temp_dir=os.path.join(_folder, "ray"),  # which Ray opens to every user
        )
    logging.getLogger("ray").setLevel(logging.ERROR)
    presence.private_session = presence.session()


def _short_temp_folder() -> str:
    usual = tempfile.gettempdir()
    has_socket_files = sys.platform != "win32"
    return "/tmp" if has_socket_files and len(os.fsencode(usual)) > _LONGEST_TEMP_PATH else usual


@contextmanager
def _occupied_port() -> Iterator[int]:
    """A port that keeps the dashboard's process from starting.

    That process queries cloud metadata addresses, even with the dashboard and usage reports off.
    """
    with socket.socket() as holder:
        if sys.platform == "win32":  # which would let Ray share the port
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, 1)
        holder.bind((_LOOPBACK, 0))
        holder.listen()
        yield holder.getsockname()[1]


@contextmanager
def _token_authentication(folder: str) -> Iterator[None]:
    """Keep this machine's other users out, unless the user has chosen a mode.

    Only its owner can open `folder`. Ray would put a token in the home folder, and say so.
    """
    token = Path(folder, "token")
    token.write_text(secrets.token_hex(32))
    defaults = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": str(token)}
    try:
        with mock.patch.dict(os.environ, defaults | dict(os.environ)):
            _reread_environment()
            yield
    except BaseException:
        _reread_environment()
        raise

    # Whoever shuts this Ray down, the user's own may come next, and must get the user's mode.
    head: Any = worker._global_node
    kill_all_processes = head.kill_all_processes

    def kill_and_restore(*arguments: Any, **options: Any) -> None:
        try:
            kill_all_processes(*arguments, **options)
        except (OSError, SystemError):  # on Windows, asking them to end takes a console
            kill_all_processes(*arguments, **options | {"allow_graceful": False})
        _reread_environment()

    head.kill_all_processes = kill_and_restore


def _reread_environment() -> None:
    """Privacy: Ray keeps the authentication mode and the token that it first read."""
    _raylet.Config.initialize("")  # type: ignore[attr-defined]
    _raylet.AuthenticationTokenLoader.instance().reset_cache()  # type: ignore[attr-defined]


def _once_registered(get_node: Callable[[str, str], object], address: str, node_id: str) -> object:
    client = _raylet.GcsClient(address)  # type: ignore[attr-defined]
    deadline = time.monotonic() + _REGISTRATION_SECONDS
    while not client.get_all_node_info() and time.monotonic() < deadline:
        time.sleep(0.02)
    return get_node(address, node_id)


@atexit.register
def stop() -> None:
    global _folder
    if is_running():
        with quiet_init():
            ray.shutdown(wait_for_processes=True)
    if _folder:
        shutil.rmtree(_folder, ignore_errors=True)
        _folder = None


@contextmanager
def no_default_start() -> Iterator[None]:
    """Privacy: a call that finds Ray shut down would start another, with Ray's own defaults."""
    with mock.patch.object(auto_init_hook, "enable_auto_connect", False):
        yield


@contextmanager
def quiet_init() -> Iterator[None]:
    """Start or end a Ray session, and put back the SIGTERM handler that its native code resets."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with (
            # Privacy: under `uv run`, Ray would upload the working folder, with any secrets in it.
            # It read the variable that prevents this when it was imported.
            mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
            # Ray's handler would exit with 15 during the start, and on Windows would stay for good.
            mock.patch.object(utils, "set_sigterm_handler"),
        ):
            yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
