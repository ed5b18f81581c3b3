"""Tables over arrays that are already in memory."""

from math import prod

import numpy as np

from fastload._engine.descriptions import Cells, Column, Field, Record, Strided
from fastload._engine.settings import Settings
from fastload._engine.sink import Sink
from fastload._engine.strided import StridedTable
from fastload._engine.table import Table
from fastload._engine.threads import ANY_TIME
from fastload._io.inputs import Memory
from fastload._values.arrays import Array, Int64s, Rows, native, offsets_of, raw_bytes, row_array
from fastload._values.ragged import Ragged, unnest
from fastload._values.runs import expand_runs


def table_of(column: Array | Ragged, settings: Settings) -> Table:
    """A table with one unnamed field, which shares the column's memory if it can."""
    if isinstance(column, Ragged):
        return RaggedTable(column, settings)
    if column.ndim == 0 or column.dtype.hasobject:
        raise ValueError("an array needs a record axis, and can't hold Python objects")
    if min(column.strides) < 0:
        column = column.copy()
    field = Field(None, column.dtype, column.shape[1:], 0, column.strides[1:])
    record = Record((field,), column.strides[0], column.itemsize * prod(field.shape))
    shard = Strided(Memory(column), record, 0, len(column))
    return StridedTable([shard], Settings(settings.threads, max_bytes=settings.max_bytes))


class RaggedTable(Table):
    def __init__(self, column: Ragged, settings: Settings) -> None:
        self.levels, values, is_bytes = unnest(column)
        self.data, self.dtype = raw_bytes(values), values.dtype
        self.item_size = values.itemsize * prod(values.shape[1:])
        super().__init__([Memory(self.data)], settings)
        self.columns = {
            None: Column(native(self.dtype), values.shape[1:], len(self.levels), is_bytes)
        }
        self.set_counts([len(column)])

    def index(self) -> int:
        return len(self.levels[0]) - 1

    def record_size(self) -> int:
        return 8 + self.data.size // max(1, self.index())

    def read_all(self, sink: Sink) -> None:
        self.read(range(self.index()), sink)

    def read(self, rows: Rows, sink: Sink, threads: int | None = None) -> None:
        starts, lengths = row_array(rows), np.empty(0, np.int64)
        levels: list[Int64s] = []
        for offsets in self.levels:
            inner = expand_runs(starts, lengths) if levels else starts
            starts, lengths = offsets[inner], offsets[inner + 1] - offsets[inner]
            levels.append(offsets_of(lengths))
        cells = Cells(self.data, self.dtype, levels, starts * self.item_size, lengths)
        sink.put(len(rows), [cells], lambda _: None, 1, ANY_TIME)
