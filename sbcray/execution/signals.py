"""Ending a run in good order on SIGTERM."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def terminating_cleanly() -> Iterator[None]:
    """Let SIGTERM unwind the stack, as Ctrl-C does, unless the program handles it itself."""
    ours = threading.current_thread() is threading.main_thread()
    ours = ours and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    if ours:
        signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    except Terminated:
        sys.exit(128 + signal.SIGTERM)
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


class Terminated(KeyboardInterrupt):
    """SIGTERM. Not a SystemExit, which inside a fit is that fit's own failure."""


def _terminate(*_: object) -> None:
    raise Terminated
