"""What a worker process on this machine runs, from its start to its end."""

import gc
import importlib
import multiprocessing
import os
import signal
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from sbcray.execution.worker import Outfit, Worker
from sbcray.usercode import settings


def serve(
    pipe: "Connection[Any, Any]", group: int, scratch: str, outfit: Outfit, modules: list[str]
) -> None:
    """Answer each call with its result and no traceback, or the other way round."""
    _detach(group)
    worker = Worker(outfit.threads, outfit.has_gpu, (outfit.surroundings, scratch))
    _import(modules, outfit.current)
    while True:
        method, arguments = pipe.recv()
        try:
            pipe.send((getattr(worker, method)(*arguments), None))
        except Exception:
            pipe.send((None, traceback.format_exc()))


def _detach(group: int) -> None:
    """Be as Ray's workers are: silent, deaf to Ctrl-C, and the first to go if memory is short."""
    silence = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(silence, stream)
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    else:
        os.setpgid(0, group)
    del os.environ["PYTHONSAFEPATH"]  # which was for this process, and not for a fit's programs
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    # A fit may start processes of its own, in the way that is usual on this system.
    multiprocessing.current_process().daemon = False
    multiprocessing.set_start_method(None, force=True)


def _import(modules: list[str], wanted: settings.Settings) -> None:
    """What fails here fails again when a job is loaded, which reports it."""
    gc.disable()  # imports make many objects, and no garbage
    with suppress(Exception):
        settings.adopt(wanted)
        for module in ("sbcray.jobs.job", *modules):
            importlib.import_module(module)
    gc.freeze()
    gc.enable()
