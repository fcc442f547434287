"""Ending a run in good order on Ctrl-C or SIGTERM, even if a library catches the interrupt."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

_USUAL: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}

_received: set[int] = set()


@contextmanager
def terminating_cleanly() -> Iterator[None]:
    """Let SIGTERM unwind the stack as Ctrl-C does, and then exit as a shell would report it.

    A signal that the program handles itself is left to it.
    """
    ours = [number for number, handler in _USUAL.items() if signal.getsignal(number) is handler]
    if not ours or threading.current_thread() is not threading.main_thread():
        yield
        return
    try:
        if signal.SIGINT in ours:
            signal.signal(signal.SIGINT, _interrupt)
        if signal.SIGTERM in ours:
            signal.signal(signal.SIGTERM, partial(_terminate, signal.getsignal(signal.SIGINT)))
        yield
        raise_if_interrupted()
    finally:
        for number in ours:
            signal.signal(number, _USUAL[number])
        terminated = signal.SIGTERM in _received
        _received.clear()
        if terminated:  # whatever error a library has made of the interrupt
            sys.exit(128 + signal.SIGTERM)


def raise_if_interrupted() -> None:
    """A sampler may catch the interrupt, and return the draws that it has as if it had finished."""
    if _received:
        raise KeyboardInterrupt


def _interrupt(number: int, frame: FrameType | None) -> None:
    _received.add(number)
    raise KeyboardInterrupt  # not SystemExit, which inside a fit is that fit's own failure


def _terminate(on_ctrl_c_at_start: object, number: int, frame: FrameType | None) -> None:
    if number in _received:  # a launcher passes on what the whole group got: let the commit finish
        return
    _received.add(number)
    on_ctrl_c = signal.getsignal(signal.SIGINT)
    if on_ctrl_c is on_ctrl_c_at_start or not callable(on_ctrl_c):
        raise KeyboardInterrupt
    # Native code that no exception can pass through, such as stanli's, has its own way to stop.
    on_ctrl_c(signal.SIGINT, frame)


def _around_fork(how: int, in_child: bool = False) -> None:
    """A fit's own process pool ends its processes with SIGTERM, perhaps as soon as they exist.

    So the signal waits until the new process has the usual handler back.
    """
    if getattr(signal.getsignal(signal.SIGTERM), "func", None) is _terminate:
        if in_child:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(how, [signal.SIGTERM])


if sys.platform != "win32":
    os.register_at_fork(
        before=partial(_around_fork, signal.SIG_BLOCK),
        after_in_parent=partial(_around_fork, signal.SIG_UNBLOCK),
        after_in_child=partial(_around_fork, signal.SIG_UNBLOCK, in_child=True),
    )
