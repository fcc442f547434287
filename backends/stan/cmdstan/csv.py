"""Reading CmdStan's output."""

import re
from functools import lru_cache
from pathlib import Path

import numpy as np

from sbcray.values import Array


def read_columns(files: list[Path]) -> dict[str, Array]:
    """Each output, shaped ``(file, row, *shape)``, with tuples and complex numbers in parts."""
    tables = []
    for path in files:
        with path.open() as file:
            header = next(line for line in file if not line.startswith("#"))
            tables.append(np.loadtxt(file, delimiter=",", ndmin=2))
    rows = np.stack(tables)
    return {name: rows[:, :, columns] for name, columns in _layout(header.strip()).items()}


@lru_cache(maxsize=8)
def _layout(header: str) -> dict[str, Array]:
    """For each name, the column of each element.

    In a heading, a dot leads an index and a colon a tuple's member: ``t.3:1.2`` is ``t[3].1[2]``.
    """
    elements: dict[str, dict[tuple[int, ...], int]] = {}
    for column, heading in enumerate(header.split(",")):
        name = re.sub(r"\.\d+", "", heading).replace(":", ".")
        index = tuple(int(number) - 1 for number in re.findall(r"\.(\d+)", heading))
        elements.setdefault(name, {})[index] = column
    layout = {}
    for name, columns in elements.items():
        layout[name] = np.empty([last + 1 for last in max(columns)], int)
        for index, column in columns.items():
            layout[name][index] = column
    return layout
