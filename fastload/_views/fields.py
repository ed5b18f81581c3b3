"""Row sources that name a field, or add one."""

from collections.abc import Collection

import numpy as np

from fastload._core.rows import Context, Places, Rows, RowSource, Targets, listed
from fastload._core.schema import Column, Columns, Name
from fastload._values.arrays import Int64s


class Renamed(RowSource):
    """A source of one column, under another name."""

    def __init__(self, parent: RowSource, name: Name) -> None:
        [(self.inner, column)] = parent.schema.items()
        self.parents = (parent,)
        self.name = name
        self.count = parent.index()
        self.schema = {name: column}

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        own = {self.inner: targets[self.name]} if self.name in targets else {}
        ragged = self.parents[0].read(rows, own, places, context)
        return {self.name: ragged[self.inner]} if ragged else {}

    def lengths(self, rows: Rows, context: Context) -> Int64s:
        return self.parents[0].lengths(rows, context)

    def read_parts(
        self,
        rows: Int64s,
        skips: Int64s,
        counts: Int64s,
        targets: Targets,
        places: Int64s,
        context: Context,
    ) -> None:
        own = {self.inner: targets[self.name]}
        self.parents[0].read_parts(rows, skips, counts, own, places, context)

    def only(self, names: Collection[Name]) -> RowSource:
        return self

    def edges(self) -> Int64s:
        return self.parents[0].edges()


class RowNumbers(RowSource):
    """A column whose record is its row number, counted from `first`."""

    def __init__(self, name: str, count: int, first: int = 0) -> None:
        self.name = name
        self.count = count
        self.first = first
        self.schema = {name: Column(np.dtype(np.int64))}

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        rows, places = listed(rows, places)
        there = slice(places, places + len(rows)) if isinstance(places, int) else places
        targets[self.name][there] = rows + self.first if self.first else rows
        return {}

    def only(self, names: Collection[Name]) -> RowSource:
        return self

    def record_size(self) -> int:
        return 8

    def signature(self) -> str:
        return "numbered()"
