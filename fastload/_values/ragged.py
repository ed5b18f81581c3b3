"""Rows of different lengths, held in two flat arrays rather than an object for each."""

from collections.abc import Iterable, Iterator, Sequence
from math import prod
from typing import Any, Self, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from fastload._kernels.compare import mark_equal
from fastload._kernels.utf8 import find_invalid
from fastload._values import extras
from fastload._values.arrays import (
    BYTE,
    Array,
    Int64s,
    is_one_row,
    native,
    offsets_of,
    one_row,
    raw_bytes,
    row_array,
    select_rows,
    whole_number,
)
from fastload._values.exact import exact_array, fitted
from fastload._values.runs import expand_runs, put_runs, take_runs


class Ragged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`.

    Index it with an integer, a slice or an integer array.

    Parameters
    ----------
    values
        An array, a `Strings` or another `Ragged`.
    offsets
        They start at 0, and have one more entry than there are rows.

    Examples
    --------
    >>> rows = fl.Ragged(np.array([1, 2, 3]), [0, 2, 2, 3])
    >>> rows[0], rows[[2, 1]].tolist()
    (array([1, 2]), [[3], []])
    """

    __slots__ = ("offsets", "values")
    values: Any
    offsets: Int64s

    def __init__(self, values: "ArrayLike | Ragged", offsets: ArrayLike) -> None:
        values = values if isinstance(values, Ragged) else exact_array(values)
        offsets = exact_array(offsets)
        if isinstance(values, np.ndarray) and (values.ndim == 0 or values.dtype.hasobject):
            raise ValueError("values must be a Ragged, or an array with an axis and no objects")
        if offsets.ndim != 1 or offsets.dtype.kind not in "iu" or not offsets.size:
            raise ValueError("offsets must be a one-dimensional array of integers")
        if offsets[0] != 0 or offsets[-1] != len(values) or (offsets[1:] < offsets[:-1]).any():
            raise ValueError(f"offsets must rise from 0 to the {len(values):,} values")
        self.values, self.offsets = values, np.require(offsets, np.int64, ["C", "A"])

    @classmethod
    def _trusted(cls, values: Any, offsets: Int64s) -> Self:
        self = object.__new__(cls)
        self.values, self.offsets = values, offsets
        return self

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[Any]:
        return map(self._row, range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.values, self.offsets)

    def __repr__(self) -> str:
        values = self.values
        inner = repr(values) if isinstance(values, Ragged) else f"{values.dtype}{[*values.shape]}"
        return f"<{type(self).__name__}: {len(self):,} rows over {inner}>"

    def _row(self, row: int) -> Any:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def __getitem__(self, key: SupportsIndex | slice | ArrayLike) -> Any:
        if is_one_row(key):
            return self._row(one_row(key, len(self)))
        rows = select_rows(key, len(self))
        if isinstance(rows, range) and rows and rows.step == 1:
            offsets = self.offsets[rows.start : rows.stop + 1]
            return self._trusted(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])
        numbers = row_array(rows)
        return self._of_runs(self.offsets[numbers], self.offsets[numbers + 1])

    def _of_runs(self, starts: Int64s, ends: Int64s) -> Self:
        values = self.values
        lengths = ends - starts
        offsets = offsets_of(lengths)
        if isinstance(values, Ragged):
            return self._trusted(values[expand_runs(starts, lengths)], offsets)
        size = values.itemsize * prod(values.shape[1:])
        total = int(offsets[-1])
        taken = take_runs(raw_bytes(values), starts * size, lengths * size, total * size)
        return self._trusted(np.ndarray((total, *values.shape[1:]), values.dtype, taken), offsets)

    @property
    def lengths(self) -> Int64s:
        """The length of each row.

        Examples
        --------
        >>> fl.Ragged([1, 2, 3], [0, 2, 3]).lengths
        array([2, 1])
        """
        return np.diff(self.offsets)

    def tolist(self) -> list[Any]:
        """The rows as nested Python lists.

        Examples
        --------
        >>> fl.Ragged([1, 2, 3], [0, 2, 3]).tolist()
        [[1, 2], [3]]
        """
        return self._split(self.values.tolist())

    def _split(self, values: Sequence[Any]) -> list[Any]:
        offsets = self.offsets.tolist()
        return list(map(values.__getitem__, map(slice, offsets, offsets[1:])))

    def padded(self, fill: ArrayLike = 0, length: int | None = None) -> Array:
        """One array, with each row filled up or cut to one length.

        Inner ragged axes are padded to their longest.

        Parameters
        ----------
        fill
            The value that fills a row up. One that the dtype can't hold is a `ValueError`.
        length
            The length of every row; by default that of the longest.

        Examples
        --------
        >>> fl.Ragged([1, 2, 3], [0, 2, 3]).padded(fill=-1)
        array([[ 1,  2],
               [ 3, -1]])
        """
        longest = int(self.lengths.max(initial=0))
        length = longest if length is None else whole_number("length", length)
        rows = self
        if length < longest:
            starts = self.offsets[:-1]
            rows = self._of_runs(starts, np.minimum(self.offsets[1:], starts + length))
        values = rows.values.padded(fill) if isinstance(rows.values, Ragged) else rows.values
        result = np.empty((len(self), length, *values.shape[1:]), values.dtype)
        result[...] = fitted("fill", fill, values.dtype)
        size = values.itemsize * prod(values.shape[1:])
        targets = np.arange(len(self), dtype=np.int64) * (length * size)
        put_runs(raw_bytes(result), targets, raw_bytes(values), rows.offsets * size)
        return result

    def to_arrow(self) -> Any:
        """A pyarrow large list (or large binary, or large string) that shares this memory.

        Examples
        --------
        >>> fl.Ragged([1, 2, 3], [0, 2, 3]).to_arrow().to_pylist()
        [[1, 2], [3]]
        """
        pyarrow = extras.pyarrow()
        if isinstance(self.values, Ragged):
            values = self.values.to_arrow()
        else:
            values = _flat_arrow(self.values.reshape(-1))
            for length in reversed(self.values.shape[1:]):
                values = pyarrow.FixedSizeListArray.from_arrays(values, length)
        return pyarrow.LargeListArray.from_arrays(pyarrow.array(self.offsets), values)


class Strings(Ragged):
    """A `Ragged` of uint8 whose rows come back as `bytes`, NULs and all.

    Parameters
    ----------
    values
        Bytes, or a one-dimensional uint8 array.
    offsets
        As for `Ragged`.

    Examples
    --------
    >>> fl.Strings(np.frombuffer(b"onetwo", "u1"), [0, 3, 6]).tolist()
    [b'one', b'two']
    """

    __slots__ = ()

    def __init__(self, values: bytes | bytearray | ArrayLike, offsets: ArrayLike) -> None:
        if isinstance(values, bytes | bytearray):
            values = np.frombuffer(values, BYTE)
        super().__init__(values, offsets)
        if isinstance(values, Ragged) or self.values.dtype != BYTE or self.values.ndim != 1:
            raise ValueError("the values of Strings must be a one-dimensional uint8 array")

    def _row(self, row: int) -> Any:
        return super()._row(row).tobytes()

    def __eq__(self, other: object) -> Any:
        """Compared with bytes, or with a str as UTF-8, a bool array with an entry for each row."""
        text = other.encode() if isinstance(other, str) else other
        if not isinstance(text, bytes | bytearray):
            return NotImplemented
        equal = np.empty(len(self), bool)
        mark_equal(raw_bytes(self.values), self.offsets, text, equal.view(BYTE))
        return equal

    def __ne__(self, other: object) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else ~equal

    __hash__ = Ragged.__hash__

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        # numpy would pick a fixed width, and drop each string's trailing NULs.
        return np.array(self.tolist(), object if dtype is None else dtype)

    def tolist(self) -> list[Any]:
        return self._split(self.values.tobytes())

    def to_arrow(self) -> Any:
        pyarrow = extras.pyarrow()
        buffers = [None, *map(pyarrow.py_buffer, (self.offsets, raw_bytes(self.values)))]
        kind = pyarrow.large_string() if isinstance(self, Text) else pyarrow.large_binary()
        return pyarrow.Array.from_buffers(kind, len(self), buffers)


class Text(Strings):
    """`Strings` that are UTF-8, and whose rows come back as `str`.

    Its `offsets` and `lengths` count bytes, not characters.

    Parameters
    ----------
    values, offsets
        As for `Strings`. A row that isn't UTF-8 is a `ValueError`.

    Examples
    --------
    >>> fl.Text("teacafé".encode(), [0, 3, 8]).tolist()
    ['tea', 'café']
    """

    __slots__ = ()

    def __init__(self, values: bytes | bytearray | ArrayLike, offsets: ArrayLike) -> None:
        super().__init__(values, offsets)
        if (row := first_invalid(self)) is not None:
            raise ValueError(f"row {row:,} of this Text is not valid UTF-8")

    def _row(self, row: int) -> Any:
        return super()._row(row).decode()

    def tolist(self) -> list[Any]:
        return list(map(bytes.decode, super().tolist()))


def outermost_row(levels: Sequence[Int64s], item: int) -> int:
    """The row that holds an item, given the offsets of each ragged axis, outermost first."""
    for offsets in reversed(levels):
        item = int(offsets.searchsorted(item, "right")) - 1
    return item


def invalid_rows(column: Ragged) -> Iterator[int]:
    """The row of each string that isn't UTF-8, in a column of strings at any depth."""
    (*outer, offsets), values, _ = unnest(column)
    string = -1
    while (string := find_invalid(raw_bytes(values), offsets, string + 1)) >= 0:
        yield outermost_row(outer, string)


def first_invalid(column: Ragged) -> int | None:
    return next(invalid_rows(column), None)


def _flat_arrow(values: Array) -> Any:
    pyarrow = extras.pyarrow()
    if values.dtype.kind in "SU":
        # pyarrow ends a numpy string at its first NUL, where numpy drops only the trailing ones.
        kind = pyarrow.binary() if values.dtype.kind == "S" else pyarrow.string()
        return pyarrow.array(values.astype(object), kind)
    return pyarrow.array(values.astype(native(values.dtype), copy=False))


def as_strings(strings: Iterable[Any]) -> Strings:
    """`Strings` from bytes, or from text as UTF-8."""
    if isinstance(strings, Strings):
        return strings
    items = [item.encode() if isinstance(item, str) else item for item in strings]
    if not {*map(type, items)} <= {bytes, bytearray, np.bytes_}:
        raise ValueError("strings must each be bytes or str")
    return Strings(b"".join(items), offsets_of(np.fromiter(map(len, items), np.int64, len(items))))


def as_text(strings: Iterable[str]) -> Text:
    encoded = as_strings(strings)
    return Text._trusted(encoded.values, encoded.offsets)


def concatenated(columns: Sequence[Any]) -> Any:
    """Arrays or `Ragged`s of one type, end to end."""
    if not isinstance(columns[0], Ragged):
        return np.concatenate(columns)
    offsets = offsets_of(np.concatenate([column.lengths for column in columns]))
    return columns[0]._trusted(concatenated([column.values for column in columns]), offsets)


def unnest(column: Array | Ragged) -> tuple[list[Int64s], Array, bool]:
    """A column's offsets (outermost first), its flat values, and whether they are strings."""
    levels, is_bytes = [], False
    while isinstance(column, Ragged):
        levels.append(column.offsets)
        is_bytes = isinstance(column, Strings)
        column = column.values
    return levels, column, is_bytes
