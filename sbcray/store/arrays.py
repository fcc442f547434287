"""Named arrays as rows of an Arrow table, and back, exactly.

Elements go in plain list columns, not as raw bytes, so that any Arrow reader can use them.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from sbcray.values import Array, Values, plain

Roles = dict[str, Values]
"""One simulation's or fit's values, grouped by the part they play."""

_WIDE: dict[str, Any] = {"floats": np.float64, "integers": np.int64, "strings": np.str_}
_NARROW = "bool int8 int16 int32 uint8 uint16 uint32 float16 float32"
_COLUMNS: dict[str, Any] = _WIDE | {name: np.dtype(name) for name in _NARROW.split()}
_NARROW_COLUMNS = {_COLUMNS[name].str[1:]: name for name in _NARROW.split()}

_MAY_REPEAT = {"truth", "data", "coords"}
_LEAST_SHARED_BYTES = 256  # a digest and a second row would cost as much as a smaller array


class SharedArrays:
    """Collects the rows of the `arrays` table: the elements of each distinct array, once."""

    def __init__(self) -> None:
        self._sims: list[int] = []
        self._arrays: dict[str, Array] = {}
        self.size = 0

    def add(self, sim: int, array: Array) -> str:
        """The digest by which other rows refer to these elements."""
        elements = array.ravel()
        hashed = xxhash.xxh3_128(elements.dtype.str.encode())
        hashed.update(elements.view(np.uint8).data)
        digest = hashed.hexdigest()
        if digest not in self._arrays:
            self._sims.append(sim)
            self._arrays[digest] = elements.copy()  # a generator may reuse its buffer
            self.size += elements.nbytes
        return digest

    def table(self) -> pa.Table:
        keys = {
            "sim": pa.array(self._sims, pa.int64()),
            "digest": pa.array(list(self._arrays), pa.string()),
        }
        return pa.table(keys | _element_columns(list(self._arrays.values())))


class ArrayRows:
    """Collects arrays for a table. The elements of those that may repeat go to `shared`."""

    def __init__(self, shared: SharedArrays | None = None) -> None:
        self.keys: list[tuple[int, str, str]] = []
        self.size = 0
        self._shared = shared
        self._shapes: list[tuple[int, ...]] = []
        self._digests: list[str | None] = []
        self._elements: list[Array] = []

    def add(self, sim: int, roles: Mapping[str, Mapping[str, Any]]) -> None:
        for role, values in roles.items():
            for name, value in values.items():
                array, digest = np.asarray(value), None
                if self._shared and role in _MAY_REPEAT and array.nbytes >= _LEAST_SHARED_BYTES:
                    digest = self._shared.add(sim, array)
                self.keys.append((sim, role, name))
                self._shapes.append(array.shape)
                self._digests.append(digest)
                # A copy, as a backend may reuse its buffer.
                self._elements.append(np.empty(0, array.dtype) if digest else array.flatten())
                self.size += self._elements[-1].nbytes

    def table(self) -> pa.Table:
        columns = {
            "sim": pa.array([key[0] for key in self.keys], pa.int64()),
            "role": pa.array([key[1] for key in self.keys], pa.string()),
            "name": pa.array([key[2] for key in self.keys], pa.string()),
            "dtype": pa.array([array.dtype.str for array in self._elements], pa.string()),
            "shape": pa.array(self._shapes, pa.list_(pa.int64())),
            "digest": pa.array(self._digests, pa.string()),
        }
        return pa.table(columns | _element_columns(self._elements))


def _column(dtype: np.dtype[Any]) -> str:
    wide = {"f": "floats", "U": "strings"}.get(dtype.kind, "integers")
    return _NARROW_COLUMNS.get(dtype.str[1:], wide)


def _element_columns(arrays: Sequence[Array]) -> dict[str, pa.Array]:
    """Each flat array in the column of its type. A narrow column is there only if it is used."""
    homes = [_column(array.dtype) for array in arrays]
    columns = {}
    for column in dict.fromkeys([*_WIDE, *homes]):
        dtype = _COLUMNS[column]
        lengths = np.zeros(len(arrays) + 1, np.int64)
        parts = [np.empty(0, dtype)]
        for row, home in enumerate(homes):
            if home == column:
                lengths[row + 1] = len(arrays[row])
                parts.append(arrays[row].astype(dtype, copy=False))
        elements = np.concatenate(parts)
        if column == "strings":  # Arrow would cut NumPy's text at a null character
            flat = pa.array(elements.tolist(), pa.large_string())
        else:
            flat = pa.array(elements)
        columns[column] = pa.LargeListArray.from_arrays(lengths.cumsum(), flat)
    return columns


def digests_of(rows: pa.Table) -> list[str | None]:
    """For each row, its key in the `arrays` table, if it has one."""
    return rows["digest"].to_pylist() if "digest" in rows.column_names else [None] * len(rows)


class ArrayFile:
    """Reads arrays from the rows of a table."""

    def __init__(self, rows: pa.Table) -> None:
        # The `arrays` table has none of these, and only its elements are read.
        described = {"role", "name", "dtype", "shape"}.intersection(rows.column_names)
        self._columns = {column: rows[column].to_pylist() for column in described}
        self._digests, self._lists = digests_of(rows), []
        for column in _COLUMNS.keys() & rows.column_names:
            lists = rows[column].chunk(0)  # a file is one record batch
            if len(lists.values):
                values = lists.values.to_numpy(zero_copy_only=False)
                self._lists.append((lists.offsets.to_numpy(), values))

    def elements(self, row: int) -> Array:
        """From whichever column has them."""
        for offsets, values in self._lists:
            if offsets[row] < offsets[row + 1]:
                return np.asarray(values[offsets[row] : offsets[row + 1]])
        return np.empty(0, np.int64)

    def read(self, rows: range, shared: Callable[[str], Array] | None = None) -> Roles:
        """`shared` gives the elements that a digest stands for."""
        roles: Roles = defaultdict(dict)
        for row in rows:
            digest, columns = self._digests[row], self._columns
            elements = shared(digest) if shared and digest else self.elements(row)
            array = elements.astype(columns["dtype"][row]).reshape(columns["shape"][row])
            roles[columns["role"][row]][columns["name"][row]] = plain(array)
        return roles
