"""What decides CmdStan's executable besides the program: make's settings, and files they name."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sbcray.errors import SBCError
from sbcray.usercode.fingerprint import fingerprint

# The environment variables that make reads. Those left out of STAN_* act only as a program runs.
_VARIABLES = re.compile(
    r"USER_HEADER|STANC\w*|STAN_(?!NUM_THREADS)\w+|O|CXX|(CXX|CPP|LD)FLAGS\w*|LDLIBS\w*"
)
_INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">\n]+)[">]', re.MULTILINE)
_SOURCES = ".hpp", ".h", ".hh", ".hxx", ".ipp", ".cpp", ".cc", ".c"
_COMPILED = ".o", ".a", ".so", ".dylib"


def with_header_found(cpp_options: dict[str, Any]) -> dict[str, Any]:
    """With USER_HEADER as a whole path, since make runs in CmdStan's folder."""
    if "USER_HEADER" not in cpp_options:
        return cpp_options
    header = Path(cpp_options["USER_HEADER"]).expanduser()
    for path in (header.absolute(), cmdstan_folder() / header):
        if path.is_file():
            return cpp_options | {"USER_HEADER": path.as_posix()}
    raise SBCError(f"USER_HEADER must be a C++ file, but there is none at {header.absolute()}.")


def toolchain_digest() -> str:
    """Of CmdStan's release, and the settings in its ``make/local`` and the environment."""
    folder = cmdstan_folder()
    makefile = _text(folder / "makefile")
    local = _text(folder / "make" / "local")
    names = sorted(filter(_VARIABLES.fullmatch, os.environ))
    environment = {name: os.environ[name] for name in names}
    return fingerprint(makefile, local, environment, files_digest([local, *environment.values()]))


def files_digest(settings: Iterable[object]) -> str:
    """Of the C++ files and libraries that make's settings name, and all that those include."""
    text = " ".join(map(str, settings))
    root = cmdstan_folder()
    folders = [root / name for name in re.findall(r"(?<!\S)-I\s*(\S+)", text)]
    words = re.split(r"[\s=]+", text)
    pending = [root / word for word in words if word.endswith(_SOURCES + _COMPILED)]
    digests: dict[Path, str] = {}
    while pending:
        path = pending.pop().resolve()
        if path in digests or not path.is_file():
            continue
        content = path.read_bytes()
        digests[path] = hashlib.sha256(content).hexdigest()
        if path.suffix not in _COMPILED:
            for name in _INCLUDE.findall(content):
                pending += [folder / os.fsdecode(name) for folder in (path.parent, *folders)]
    return fingerprint(list(digests.values()))


def cmdstan_folder() -> Path:
    import cmdstanpy

    return Path(cmdstanpy.cmdstan_path())


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.is_file() else ""
