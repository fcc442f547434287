"""Keeping what a fit prints."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

MOST_CHARACTERS = 5_000


def shortened(text: str) -> str:
    """The end of a long text, where errors are, in a form that Arrow can store."""
    if len(text) > MOST_CHARACTERS:
        text = "[...]\n" + text[-MOST_CHARACTERS:]
    return text.encode(errors="replace").decode()


class Output:
    def __init__(self) -> None:
        self._text = ""

    def add(self, text: str) -> None:
        self._text += text
        if len(self._text) > 2 * MOST_CHARACTERS:
            self._text = shortened(self._text)

    def text(self) -> str:
        return shortened(self._text)


class _Copying:
    """A stream that still prints, so that a debugger works inside a fit."""

    def __init__(self, stream: TextIO, output: Output) -> None:
        self._stream, self._output = stream, output

    def write(self, text: str) -> int:
        self._output.add(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def recorded_output() -> Iterator[Output]:
    """Record what Python code prints."""
    output = Output()
    stdout, stderr = (cast(TextIO, _Copying(s, output)) for s in (sys.stdout, sys.stderr))
    with redirect_stdout(stdout), redirect_stderr(stderr):
        yield output


@contextmanager
def native_output() -> Iterator[Output]:
    """Divert what native code prints. It is there after the block, or in the error's notes."""
    output = Output()
    with tempfile.TemporaryFile() as file:
        saved = os.dup(1)
        os.dup2(file.fileno(), 1)
        try:
            try:
                yield output
            finally:
                os.dup2(saved, 1)
                os.close(saved)
                file.seek(max(0, file.seek(0, os.SEEK_END) - 4 * MOST_CHARACTERS))
                output.add(file.read().decode(errors="replace"))
        except Exception as error:
            if output.text():
                error.add_note(output.text())
            raise
