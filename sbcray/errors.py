"""How sbcray speaks up: one exception for what a user can fix, one logger for notices."""

import logging
import re
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path

logger = logging.getLogger("sbcray")


class SBCError(ValueError):
    """A fault in a study's set-up, inputs or store. The message says what to do."""


def quoted(names: Iterable[object], most: int = 20) -> str:
    """Names as a message lists them: ``"a", "b" and 3 more``."""
    return listed([f'"{name}"' for name in names], most) or "nothing"


def listed(names: Sequence[str], most: int = 5) -> str:
    """Names as a summary lists them: ``a, b and 3 more``."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def counted(count: int, noun: str) -> str:
    """``1 fit``, ``2,000 fits``, ``3 quantities``."""
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + "s"
    return f"{count:,} {noun if count == 1 else plural}"


def headline(error: BaseException) -> str:
    """An exception as the last line of its traceback shows it."""
    return f"{type(error).__name__}: {error}"


def with_traceback(error: SBCError) -> SBCError:
    """For a worker to send: pickling keeps an error's notes, but not its cause."""
    if error.__cause__:
        error.add_note("\n" + "".join(traceback.format_exception(error.__cause__)).rstrip())
    return error


def error_kind(error: str) -> str:
    """An error's first line without its numbers, which differ from fit to fit."""
    return re.sub(r"0x[0-9a-fA-F]+|-?\d[\d.]*(e[-+]?\d+)?", "#", error.partition("\n")[0])


def whole_number(value: object, name: str, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise SBCError(f"{name} must be a whole number, {least} or more, but is {value!r}.")
    return int(value)


@contextmanager
def within(where: str) -> Iterator[None]:
    """Start the message of an error in the block with where it came up."""
    try:
        yield
    except SBCError as error:
        message = str(error)
        error.args = (f"{where}: {message[:1].lower()}{message[1:]}",)
        raise


def near(file: str) -> str:
    """A file's path from the working folder, if it is inside that."""
    path, folder = Path(file), Path.cwd()
    return str(path.relative_to(folder)) if path.is_relative_to(folder) else file
