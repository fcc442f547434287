"""A Stan program as one self-contained text, whichever engine runs it."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sbcray.backends.stan.printer import program_lines
from sbcray.backends.stan.syntax import Blocks, Declaration, Place, draws
from sbcray.errors import SBCError

# Comments, strings and includes come before parsing, since stanc must see the text first.
_SKIPPED = r'//[^\n]*|/\*.*?\*/|"[^"\n]*"'
_INCLUDE = re.compile(
    rf"""{_SKIPPED}|\#include\s+(?:"([^"\n]+)"|<([^>\n]+)>|'([^'\n]+)'|(\S+))""", re.DOTALL
)
_CODE = re.compile(r"[{\n]|#include")  # what tells text from a path
TEXT = "the program"


@dataclass(frozen=True)
class StanSource:
    """Where a program is: a file, or text. It is read anew for each run, so that edits count."""

    file: Path | None
    text: str
    folders: tuple[Path, ...]

    @classmethod
    def of(
        cls,
        model: str | os.PathLike[str],
        include_paths: Sequence[str | os.PathLike[str]] | str = (),
    ) -> "StanSource":
        paths = [include_paths] if isinstance(include_paths, str | os.PathLike) else include_paths
        folders = [Path(folder).expanduser().absolute() for folder in paths]
        if not isinstance(model, str | os.PathLike):
            raise SBCError(f"A Stan model is a path or source text, not a {type(model).__name__}.")
        if isinstance(model, str) and _CODE.search(model) and not os.path.isfile(model):
            return cls(None, model, (*folders, Path.cwd()))
        file = Path(model).expanduser().absolute()
        if not file.is_file():
            raise SBCError(f"There is no Stan file at {file}.")
        return cls(file, "", (*folders, file.parent))

    def read(self) -> "StanProgram":
        lines = list(self._lines(self.file, ()))
        return StanProgram("\n".join(line for line, _ in lines), [place for _, place in lines])

    def _lines(
        self, file: Path | None, within: tuple[Path | None, ...]
    ) -> Iterator[tuple[str, Place]]:
        """Each line with includes expanded, and the file and line number that it came from."""
        name = str(file or TEXT)
        if file in within:
            raise SBCError(f"The Stan file {name} includes itself.")
        try:
            # Stan code is ASCII, so a byte that is not UTF-8 is in a comment, or a syntax error.
            text = file.read_text("utf-8-sig", "replace") if file else self.text
        except OSError as error:
            raise SBCError(f"The Stan file {name} cannot be read: {error.strerror}.") from None
        start, number = 0, 1
        for match in _INCLUDE.finditer(text):
            if match.lastindex:  # not a comment or a string
                yield from _placed(text[start : match.start()], name, number)
                number = text.count("\n", 0, match.start()) + 1
                included = self._find(match[match.lastindex], file, number)
                yield from self._lines(included, (*within, file))
                start = match.end()
                number += match[0].count("\n")
        yield from _placed(text[start:], name, number)

    def _find(self, name: str, parent: Path | None, line: int) -> Path:
        folders = list(dict.fromkeys([*self.folders, *([parent.parent] if parent else [])]))
        for folder in folders:
            if (folder / name).is_file():
                return (folder / name).resolve()
        raise SBCError(
            f'{parent or "The program"}, line {line}, includes "{name}", which is not in '
            f"{' or '.join(map(str, folders))}. Give its folder in include_paths."
        )


def _placed(text: str, file: str, first: int) -> Iterator[tuple[str, Place]]:
    for number, line in enumerate(text.split("\n"), first):
        yield line, Place(file, number)


@dataclass(frozen=True)
class StanProgram:
    """A program's text, and for each of its lines the file and line that it came from.

    Have stanc check the text before asking for its parts: stanc's errors are the better ones.
    """

    text: str
    places: list[Place]

    @classmethod
    def of(cls, blocks: Blocks) -> "StanProgram":
        """A program that sbcray made from the user's. Each line keeps its statement's place."""
        lines = program_lines(blocks)
        places = [
            line.place or Place("sbcray's copy of the program", number)
            for number, line in enumerate(lines, start=1)
        ]
        return cls("".join(f"{line.text}\n" for line in lines), places)

    def __getstate__(self) -> dict[str, Any]:
        """What a fit needs to know goes along, so that a worker has nothing to parse."""
        return {name: getattr(self, name) for name in ("text", "places", "variables", "draws_data")}

    @cached_property
    def code(self) -> str:
        """The text without comments and layout, which change no fit."""
        uncommented = re.sub(
            _SKIPPED, lambda m: m[0] if m[0][0] == '"' else " ", self.text, flags=re.DOTALL
        )
        return " ".join(uncommented.split())

    @property
    def words(self) -> set[str]:
        """Among them are all of its names. This needs no parsing."""
        return set(re.findall(r"\w+", self.code))

    @cached_property
    def blocks(self) -> Blocks:
        from sbcray.backends.stan.parser import parse

        return parse(self.text, self.places)

    @cached_property
    def variables(self) -> dict[str, list[Declaration]]:
        """What each block declares at its top level, without the values."""
        variables = {}
        for block, body in self.blocks.items():
            variables[block] = [replace(s, value=None) for s in body if isinstance(s, Declaration)]
        return variables

    @cached_property
    def draws_data(self) -> bool:
        """Whether its transformed data are random, so that each seed makes another model."""
        return draws(self.blocks.get("transformed data"))

    def declarations(self, block: str) -> list[Declaration]:
        return self.variables.get(block, [])

    def declared(self, block: str) -> list[str]:
        return [declaration.name for declaration in self.declarations(block)]

    def without(self, *blocks: str) -> "StanProgram":
        return self.of({name: body for name, body in self.blocks.items() if name not in blocks})

    def located(self, message: str, compiled_as: str = "string") -> str:
        """A compiler's message, with the user's own file names and line numbers."""

        def place(number: str) -> Place:
            return self.places[min(int(number), len(self.places)) - 1]

        def span(match: re.Match[str]) -> str:
            file, line = place(match[1])
            end = f"{match[2]}{place(match[3]).line}" if match[2] else ""
            return f"'{file}', line {line}{end}"

        spans = rf"'[^'\n]*{re.escape(compiled_as)}', line (\d+)(?:(, column \d+ to line )(\d+))?"
        message = re.sub(spans, span, message)
        return re.sub(r"(?m)^ +(\d+):  ", lambda m: f"{place(m[1]).line:6}:  ", message).strip()
