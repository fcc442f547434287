"""A worker that knows its node. It is apart from `actors.py`, so that a node imports little."""

import os
import socket
import sys
import threading
import time

import ray

from sbcray.execution.worker import Surroundings, Worker


class RayWorker(Worker):
    def __init__(self, threads: int, has_gpu: bool, home: tuple[Surroundings, str] | None) -> None:
        super().__init__(threads, has_gpu, home)
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=_watch_parent)

    def node_id(self) -> str:
        return str(ray.get_runtime_context().get_node_id())

    def node_name(self) -> str:
        return f"{socket.gethostname()} ({ray.util.get_node_ip_address()})"


def _watch_parent() -> None:
    """A process that a fit forks holds the worker's sockets, so Ray would miss the worker's end."""
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
