"""Records that are each a run of a table's records: a corpus's documents, or stacked files."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fastload._core.conversion import Output
from fastload._core.options import Settings
from fastload._core.rows import (
    Context,
    DocumentParts,
    Places,
    Rows,
    RowSource,
    Runs,
    StoredRows,
    Targets,
    listed,
    take,
)
from fastload._core.schema import Columns
from fastload._core.source import Location
from fastload._tables.fixed import FixedTable
from fastload._tables.shards import FixedShard
from fastload._values.arrays import Int64s, offsets_of
from fastload._values.ragged import Ragged


class RunIndex(Protocol):
    """Says which of a table's records make up each run."""

    @property
    def count(self) -> int: ...

    def runs(self, rows: Rows, /) -> Runs:
        """The runs, once they have been checked."""

    def location(self, row: int, /) -> Location: ...

    def tables(self) -> list[StoredRows]:
        """Any tables that the index itself is read from."""


class IndexedRuns(Protocol):
    def __call__(self, shards: Sequence["DocumentShard"], items: FixedTable, /) -> RunIndex: ...


@dataclass(slots=True)
class DocumentShard:
    """The description of a file of items, which a table in another file divides into runs."""

    items: FixedShard
    # Makes one index for several such files, given the table of their items.
    join: IndexedRuns
    # What `join` needs to know of this file's table.
    table: object


class _NotedStarts:
    """Where the runs start that `pack` has measured, so that its batches needn't read the index."""

    # Pages that stay zero take no memory. With this, their runs would lie outside any table.
    BIAS = 1 << 62
    biased: Int64s

    def __init__(self, count: int) -> None:
        self.count = count

    def note(self, rows: Int64s, starts: Int64s) -> None:
        if "biased" not in vars(self):
            # Threads measure at once, and this leaves them all with the same array.
            vars(self).setdefault("biased", np.zeros(self.count, np.int64))
        self.biased[rows] = starts + self.BIAS

    def of(self, rows: Int64s) -> Int64s:
        return self.biased.take(rows) - self.BIAS


class DocumentRows(StoredRows):
    def __init__(self, items: FixedTable, index: RunIndex) -> None:
        self.items, self.runs = items, index
        self.parents = (items,)
        self.count = index.count
        self.starts = _NotedStarts(index.count)
        self.columns = {name: column._replace(depth=1) for name, column in items.columns.items()}

    @classmethod
    def of(cls, shards: Sequence[DocumentShard], settings: Settings) -> "DocumentRows":
        items = FixedTable([shard.items for shard in shards], settings)
        return cls(items, shards[0].join(shards, items))

    def plan(self, outputs: Sequence[Output]) -> "DocumentRows":
        flat = [*map(copy, outputs)]
        for output in flat:
            output.result = output.result._replace(depth=0)
        planned = DocumentRows(self.items.plan(flat), self.runs)
        planned.starts = self.starts
        planned.outputs = outputs
        planned.schema = {each.name: each.result for each in outputs}
        return planned

    def asks(self, rows: Rows) -> Iterator[tuple[RowSource, Rows]]:
        yield self.items, self.runs.runs(rows)

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        runs = self.runs.runs(rows)
        offsets = offsets_of(runs.lengths)
        # Runs that follow each other are scanned, and so the system reads ahead.
        adjoin = len(runs) and (runs.starts - offsets[:-1] == runs.starts[0]).all()
        wanted: Rows = range(runs.starts[0], runs.starts[0] + len(runs)) if adjoin else runs
        del runs  # Short runs take as much memory as their values will.
        values = take(self.items, wanted, context)
        return {
            name: Ragged._trusted(each, offsets.copy() if k else offsets)
            for k, (name, each) in enumerate(values.items())
        }

    def lengths(self, rows: Rows, context: Context) -> Int64s:
        runs = self.runs.runs(rows)
        self.starts.note(listed(rows, 0)[0], runs.starts)
        return runs.lengths

    def read_parts(self, parts: DocumentParts, targets: Targets, context: Context) -> None:
        runs = Runs(self.starts.of(parts.rows) + parts.skips, parts.counts)
        self.items.read(runs, targets, parts.places, context)

    def location(self, row: int) -> Location:
        return self.runs.location(row)

    def record_size(self) -> int:
        return 8 + self.items.record_size() * self.items.index() // max(1, self.index())

    def tables(self) -> list[StoredRows]:
        return [self.items, *self.runs.tables()]


class EachFile:
    """The index in which each of a table's files is one run."""

    def __init__(self, table: FixedTable) -> None:
        table.index()
        self.edges = table.edges()
        self.sources = table.sources
        self.count = len(table.sources)

    def runs(self, rows: Rows) -> Runs:
        numbers = listed(rows, 0)[0]
        return Runs(self.edges[numbers], self.edges[numbers + 1] - self.edges[numbers])

    def location(self, row: int) -> Location:
        return Location(self.sources[row], 0, 0)

    def tables(self) -> list[StoredRows]:
        return []
