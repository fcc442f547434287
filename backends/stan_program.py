"""A Stan program as one self-contained text, whichever engine runs it."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from sbcray.errors import SBCError

_SKIPPED = r'//[^\n]*|/\*.*?\*/|"[^"\n]*"'
_INCLUDE = re.compile(
    rf"""{_SKIPPED}|\#include\s+(?:"([^"\n]+)"|<([^>\n]+)>|'([^'\n]+)'|(\S+))""", re.DOTALL
)
_BLOCK = re.compile(
    r"\b(functions|(?:transformed\s+)?(?:data|parameters)|model|generated\s+quantities)\s*\{"
)
_BRACKETED = r"\[[^][]*\]|\([^()]*\)|\{[^{}]*\}"
_DECLARATION = re.compile(
    r"\s*(?:array\s+)?(int|real|complex|tuple|\w*(?:vector|matrix|ordered)|simplex|cholesky_factor_\w+)"
    r"\b\s*(?:<[^=]*=.*?>)?\s*([A-Za-z].*)"
)
_TEXT = "the program"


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
        if (
            isinstance(model, str)
            and re.search(r"[{\n]|#include", model)
            and not os.path.isfile(model)
        ):
            return cls(None, model, (*folders, Path.cwd()))
        file = Path(model).expanduser().absolute()
        if not file.is_file():
            raise SBCError(f"There is no Stan file at {file}.")
        return cls(file, "", (*folders, file.parent))

    def read(self) -> "StanProgram":
        lines = list(self._lines(self.file, ()))
        return StanProgram("\n".join(line for line, _ in lines), [origin for _, origin in lines])

    def _lines(
        self, file: Path | None, within: tuple[Path | None, ...]
    ) -> Iterator[tuple[str, tuple[str, int]]]:
        """Each line with includes expanded, and the file and line number that it came from."""
        name = str(file or _TEXT)
        if file in within:
            raise SBCError(f"The Stan file {name} includes itself.")
        try:
            # Stan code is ASCII, so a byte that is not UTF-8 is in a comment, or a syntax error.
            text = file.read_text("utf-8-sig", "replace") if file else self.text
        except OSError as error:
            raise SBCError(f"The Stan file {name} cannot be read: {error.strerror}.") from None
        start = 0
        for match in [*(m for m in _INCLUDE.finditer(text) if m.lastindex), None]:
            piece = text[start : match.start() if match else None].split("\n")
            first = text.count("\n", 0, start) + 1
            yield from ((line, (name, number)) for number, line in enumerate(piece, first))
            if match:
                included = self._find(match[match.lastindex or 0], file, first + len(piece) - 1)
                yield from self._lines(included, (*within, file))
                start = match.end()

    def _find(self, name: str, parent: Path | None, line: int) -> Path:
        folders = list(dict.fromkeys([*self.folders, *([parent.parent] if parent else [])]))
        for folder in folders:
            if (folder / name).is_file():
                return (folder / name).resolve()
        raise SBCError(
            f'{parent or "The program"}, line {line}, includes "{name}", which is not in '
            f"{' or '.join(map(str, folders))}. Give its folder in include_paths."
        )


@dataclass(frozen=True)
class StanProgram:
    """A program's text, and for each of its lines the file and line that it came from."""

    text: str
    origins: list[tuple[str, int]]

    @cached_property
    def code(self) -> str:
        """The text without comments and layout, which change no fit."""
        uncommented = re.sub(
            _SKIPPED, lambda m: m[0] if m[0][0] == '"' else " ", self.text, flags=re.DOTALL
        )
        return " ".join(uncommented.split())

    @cached_property
    def blocks(self) -> dict[str, str]:
        """Each block's code, heading and braces included."""
        starts = list(_BLOCK.finditer(re.sub(r'"[^"]*"', lambda m: " " * len(m[0]), self.code)))
        ends = [*(match.start() for match in starts[1:]), None]
        return {m[1]: self.code[m.start() : end] for m, end in zip(starts, ends, strict=False)}

    @property
    def draws_data(self) -> bool:
        """Whether its transformed data are random, so that each seed makes another model."""
        return "_rng" in self.blocks.get("transformed data", "")

    def declared(self, block: str) -> list[str]:
        """The variables that a block declares at its top level."""
        return [name for _, name in _declarations(self.blocks.get(block, ""))]

    def integers(self, block: str) -> set[str]:
        return {name for kind, name in _declarations(self.blocks.get(block, "")) if kind == "int"}

    def located(self, message: str, compiled_as: str = "string") -> str:
        """A compiler's message, with the user's own file names and line numbers."""

        def origin(number: str) -> tuple[str, int]:
            return self.origins[min(int(number), len(self.origins)) - 1]

        message = re.sub(
            rf"'[^'\n]*{re.escape(compiled_as)}', line (\d+)(, column \d+ to line )?(?(2)(\d+))",
            lambda m: (
                "'{}', line {}".format(*origin(m[1])) + (f"{m[2]}{origin(m[3])[1]}" if m[2] else "")
            ),
            message,
        )
        return re.sub(r"(?m)^ +(\d+):  ", lambda m: f"{origin(m[1])[1]:6}:  ", message).strip()


@lru_cache(maxsize=32)
def _declarations(block: str) -> list[tuple[str, str]]:
    """Each top-level variable's type and name."""
    code, count = re.sub(r'"[^"]*"', "", block).partition("{")[2], 1
    while count:  # sizes, calls and nested blocks, innermost first
        code, count = re.subn(_BRACKETED, lambda m: " ; " if m[0][0] == "{" else " ", code)
    declarations = filter(None, map(_DECLARATION.match, code.split(";")))
    return [
        (d[1], name) for d in declarations for name in re.findall(r"(?:^|,)\s*([A-Za-z]\w*)", d[2])
    ]
