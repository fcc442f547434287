"""Finding CmdStan, and compiling a program with it once per node."""

import copy
import os
import pickle
import platform
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path

from sbcray.backends.stan.cmdstan.inputs import cmdstan_folder, files_digest, toolchain_digest
from sbcray.backends.stan.program import StanProgram
from sbcray.errors import SBCError
from sbcray.usercode.fingerprint import fingerprint

SOURCE = "model.stan"
_SUFFIX = ".exe" if os.name == "nt" else ""


def cmdstan_version() -> str:
    import cmdstanpy

    with cmdstanpy.disable_logging():
        version = cmdstanpy.cmdstan_version()
    if version is None:
        raise SBCError(
            "CmdStan was not found. Install it with `python -m cmdstanpy.install_cmdstan`, or with "
            "`conda install -c conda-forge cmdstan`; or set CMDSTAN to its folder. "
            "sbcray.backends.Stan needs none."
        )
    return ".".join(map(str, version))


def check_syntax(program: StanProgram, stanc_options: dict[str, Any]) -> None:
    stanc = cmdstan_folder() / "bin" / f"stanc{_SUFFIX}"
    flags = ["--allow-undefined"] if "allow-undefined" in stanc_options else []
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, SOURCE)
        source.write_text(program.text, "utf-8")
        checked = subprocess.run([stanc, *flags, "--info", source], capture_output=True)
    if checked.returncode:
        raise SBCError(program.located(checked.stderr.decode(errors="replace"), SOURCE))


def ready(text: str, options: dict[str, Any]) -> Path:
    """The executable, ready to run."""
    import cmdstanpy

    path = executable(text, options)
    with cmdstanpy.disable_logging():  # this checks its version, and on Windows finds its libraries
        cmdstanpy.CmdStanModel(exe_file=path)
    return path


def executable(text: str, options: dict[str, Any]) -> Path:
    """The cached executable. The first process to ask compiles it, while the others wait."""
    import cmdstanpy

    target = _cached(text, options)
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            with (
                tempfile.TemporaryDirectory(dir=target.parent) as folder,
                cmdstanpy.disable_logging(),
            ):
                source = Path(folder, SOURCE)
                source.write_text(text, "utf-8")
                # A copy, since cmdstanpy changes the options that it is given.
                compiled = cmdstanpy.compile_stan_file(source, **copy.deepcopy(options))
                Path(compiled).replace(target)
    return target


@contextmanager
def compiling(text: str, options: dict[str, Any]) -> Iterator[None]:
    """Compile while the block runs. If that fails, the first worker tries again and says why.

    A thread will not do, since cmdstanpy changes the working folder.
    """
    if _cached(text, options).exists() or os.name != "posix":
        yield
        return
    code = "import pickle, sys; call, *given = pickle.load(sys.stdin.buffer); call(*given)"
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with tempfile.TemporaryFile() as request:
        pickle.dump((executable, text, options), request)
        request.seek(0)
        compiler = subprocess.Popen(
            [sys.executable, "-c", code], stdin=request, process_group=0, **quiet
        )
    try:
        yield
    finally:
        if compiler.poll() is None:
            os.killpg(compiler.pid, signal.SIGTERM)
        compiler.wait()


def _cached(text: str, options: dict[str, Any]) -> Path:
    import cmdstanpy

    cache = Path(os.environ.get("SBCRAY_CACHE") or user_cache_path("sbcray")).absolute() / "cmdstan"
    files = files_digest(options["cpp_options"].values())
    machine = cmdstanpy.cmdstan_path(), platform.machine()
    # Of the text, not the code: the executable's messages have its line numbers.
    return cache / (fingerprint(text, options, files, toolchain_digest(), machine) + _SUFFIX)
