"""What can be known of Ray without importing it, which takes a while."""

import os
import sys

_has_connected = False
_inherited = False
private_session: str | None = None


def note_connection() -> None:
    global _has_connected
    _has_connected = True


def inherited_ray() -> bool:
    """A fork has its parent's connection, but not the threads that serve it, so Ray cannot work."""
    return _inherited


def is_initialized() -> bool:
    ask = getattr(sys.modules.get("ray"), "is_initialized", None)
    return bool(ask and ask())


def user_has_ray() -> bool:
    """Whether the user started a Ray or named one, which this process can use."""
    if _inherited:
        return False
    return bool(address_in_environment()) or (is_initialized() and session() != private_session)


def session() -> str:
    """It differs between connections, of which a process has one at a time."""
    context = sys.modules["ray"].get_runtime_context()
    return f"{context.get_node_id()} {context.get_job_id()}"


def address_in_environment() -> str | None:
    in_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    return os.environ.get("RAY_ADDRESS") or ("auto" if in_job else None)


def _after_fork() -> None:
    global _inherited
    _inherited |= _has_connected or is_initialized()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
