"""A private Ray for this process: loopback only, with no outside contact, gone at exit.

Ray's defaults listen on every interface and query cloud metadata addresses. No public setting
turns that off once Ray is imported, so this module patches Ray's internals while it starts.
`pyproject.toml` caps Ray's version for that reason, and a test under strace guards the result.
"""

import atexit
import logging
import os
import shutil
import signal
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from unittest import mock

import ray
from ray import _raylet
from ray._private import node, ray_constants, services, utils, worker

_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every platform, this means loopback only
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",
    "RAY_enable_metrics_collection": "0",
}
_OBJECT_STORE_BYTES = 512 * 2**20
_LONGEST_TEMP_PATH = 20  # Ray's socket paths below it must fit in 104 bytes

_folder: str | None = None
_node_id: str | None = None


def is_running() -> bool:
    """Whether the Ray in use is the private one."""
    return ray.is_initialized() and ray.get_runtime_context().get_node_id() == _node_id


def folder() -> str:
    """Removed when the private Ray ends."""
    return _folder or tempfile.gettempdir()


def start() -> None:
    global _folder, _node_id
    stop()
    parent = tempfile.gettempdir()
    _folder = tempfile.mkdtemp(
        prefix="sbcray-", dir=parent if len(parent) <= _LONGEST_TEMP_PATH else "/tmp"
    )
    with (
        quiet_init(),
        warnings.catch_warnings(action="ignore"),  # JAX warns of any fork, even one that execs
        mock.patch.dict(os.environ, _ENVIRONMENT),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        mock.patch.object(services, "start_api_server", return_value=(None, None)),
        # These two serve autoscaling and log streaming, and only slow a local start.
        mock.patch.object(node.Node, "start_monitor"),
        mock.patch.object(node.Node, "start_log_monitor"),
        # The node's agent then starts without the dashboard's modules, and so sooner.
        mock.patch.object(utils, "get_dashboard_dependency_error", ImportError),
        mock.patch.object(services, "get_node", partial(_once_registered, services.get_node)),
        # Ray would print its own account of each crash, which the results give already.
        mock.patch.object(worker, "listen_error_messages"),
    ):
        ray.init(
            address="local",
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            object_store_memory=_OBJECT_STORE_BYTES,
            _temp_dir=_folder,
        )
    _node_id = ray.get_runtime_context().get_node_id()


def _once_registered(get_node: Callable[[str, str], object], address: str, node_id: str) -> object:
    """Ray looks for its new node once a second, and so waits half of that for nothing."""
    client = _raylet.GcsClient(address)  # type: ignore[attr-defined]
    deadline = time.monotonic() + 1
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
def quiet_init() -> Iterator[None]:
    """Start or end a Ray session with no side effect on the process.

    Both replace the SIGTERM handler, and under ``uv run`` starting uploads the working folder.
    """
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False):
            yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
