"""Turning batches of records into whole columns, for formats that store one after another."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from fastload._core.schema import Name
from fastload._formats.columns import dense, first_of
from fastload._formats.format import Batch
from fastload._values.arrays import Array, DType, Shape, raw_bytes


class WholeColumn(NamedTuple):
    dtype: DType
    shape: Shape
    pieces: Iterable[Any]  # of its bytes


@contextmanager
def by_column(batches: Iterable[Batch]) -> Iterator[dict[Name, WholeColumn]]:
    """Batches wait in a temporary file, so memory stays at one batch."""
    import tempfile

    if isinstance(batches, list) and len(batches) == 1:
        yield {name: _whole(dense(batches[0], name)) for name in batches[0]}
        return
    first, batches = first_of(batches)
    with tempfile.TemporaryFile(prefix="fastload-") as file:
        columns = {name: _WaitingColumn(file, dense(first, name)) for name in first}
        for batch in batches:
            for name, column in columns.items():
                column.add(dense(batch, name))
        yield {name: column.whole() for name, column in columns.items()}


def _whole(array: Array) -> WholeColumn:
    # `map` is lazy, so only one column at a time is copied to make it contiguous.
    return WholeColumn(array.dtype, array.shape, map(raw_bytes, [array]))


class _WaitingColumn:
    """Where one column's pieces lie in the temporary file."""

    def __init__(self, file: IO[bytes], first: Array) -> None:
        self.file = file
        self.dtype = first.dtype
        self.first_shape = first.shape
        self.count = 0
        self.ranges: list[tuple[int, int]] = []

    def add(self, array: Array) -> None:
        offset = self.file.tell()
        size = self.file.write(raw_bytes(array.astype(self.dtype, copy=False)).data)
        self.ranges.append((offset, size))
        self.count += len(array) if array.ndim else 1

    def whole(self) -> WholeColumn:
        is_scalar = not self.first_shape and self.count <= 1
        shape = () if is_scalar else (self.count, *self.first_shape[1:])
        return WholeColumn(self.dtype, shape, self._pieces())

    def _pieces(self) -> Iterator[bytes]:
        for offset, size in self.ranges:
            self.file.seek(offset)
            yield self.file.read(size)
