"""A worker that knows its node. It is apart from `actors.py`, so that a node imports little."""

import socket

import ray

from sbcray.execution.worker import Worker


class RayWorker(Worker):
    def node_id(self) -> str:
        return str(ray.get_runtime_context().get_node_id())

    def node_name(self) -> str:
        return f"{socket.gethostname()} ({ray.util.get_node_ip_address()})"
