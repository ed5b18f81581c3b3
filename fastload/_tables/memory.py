"""Row sources over columns that are already in memory."""

from collections.abc import Collection, Sequence
from math import prod

import numpy as np

from fastload._core.conversion import Output
from fastload._core.options import Settings
from fastload._core.rows import (
    Context,
    DocumentParts,
    Places,
    Rows,
    RowSource,
    StoredRows,
    Targets,
    listed,
)
from fastload._core.schema import Columns, Name, type_of
from fastload._kernels.builder import Builder
from fastload._kernels.executor import ANY_TIME
from fastload._storage.memory import Memory
from fastload._tables.fixed import FixedTable
from fastload._tables.routes import item_route
from fastload._tables.shards import Cells, Field, FixedShard, Record
from fastload._values.arrays import Array, Int64s, offsets_of, raw_bytes
from fastload._values.ragged import Ragged, Strings, Text, unnest
from fastload._values.runs import copy_runs, expand_runs


def table_of(column: Array | Ragged, settings: Settings) -> "FixedTable | RaggedRows":
    """A source with one unnamed field, which shares the column's memory if it can."""
    if isinstance(column, Ragged):
        return RaggedRows(column)
    if column.ndim == 0 or column.dtype.hasobject:
        raise ValueError("an array needs a record axis, and can't hold Python objects")
    if min(column.strides) < 0:
        column = column.copy()
    field = Field(None, column.dtype, column.shape[1:], 0, column.strides[1:])
    record = Record((field,), column.strides[0], column.itemsize * prod(field.shape))
    source = Memory(column)
    source.size = len(column) * record.size  # Strides may spread the records, or overlap them.
    shard = FixedShard(source, record, 0, len(column))
    return FixedTable([shard], Settings(settings.threads, max_bytes=settings.max_bytes))


class RaggedRows(StoredRows):
    def __init__(self, column: Ragged, output: Output | None = None) -> None:
        self.column = column
        self.count = len(column)
        self.levels, values, _ = unnest(column)
        self.data = raw_bytes(values)
        stored = type_of(column)
        self.columns = {None: stored}
        self.output = output or Output(None, None, stored)
        self.outputs = [self.output]
        self.schema = {self.output.name: self.output.result}
        self.route = item_route(self.output, values.dtype)

    def plan(self, outputs: Sequence[Output]) -> "RaggedRows":
        return RaggedRows(self.column, *outputs)

    def only(self, names: Collection[Name]) -> RowSource:
        return self

    def provenance(self) -> object:
        return id(self.column)

    def record_size(self) -> int:
        return 8 + self.data.size // max(1, self.index())

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        starts, lengths = listed(rows, 0)[0], np.empty(0, np.int64)
        levels: list[Int64s] = []
        for offsets in self.levels:
            inner = expand_runs(starts, lengths) if levels else starts
            starts, lengths = offsets[inner], offsets[inner + 1] - offsets[inner]
            levels.append(offsets_of(lengths))
        return self._copied(levels, starts, lengths, context)

    def lengths(self, rows: Rows, context: Context) -> Int64s:
        numbers = listed(rows, 0)[0]
        return self.levels[0][numbers + 1] - self.levels[0][numbers]

    def read_parts(self, parts: DocumentParts, targets: Targets, context: Context) -> None:
        rows, skips, counts, places = parts
        copied = self._copied([offsets_of(counts)], self.levels[0][rows] + skips, counts, context)
        for name, column in copied.items():
            copy_runs(column.values, column.offsets[:-1], counts, targets[name], places)

    def _copied(
        self, levels: list[Int64s], starts: Int64s, lengths: Int64s, context: Context
    ) -> Columns:
        cells = Cells(self.data, levels, starts * self.route.stride, lengths)
        builder = Builder(self.schema, {}, context.budget)
        move = (self.output.name, self.route, False)
        if failure := builder.put([move], [cells], len(levels[0]) - 1, None, 1, ANY_TIME):
            raise self.output.failure(failure[2], failure[3], None)
        return builder.finish(Ragged, Strings, Text)
