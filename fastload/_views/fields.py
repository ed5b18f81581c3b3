"""Row sources that rename fields, or add one."""

from collections.abc import Collection, Mapping

import numpy as np

from fastload._core.rows import (
    Context,
    DocumentParts,
    Places,
    Rows,
    RowSource,
    SameRows,
    Targets,
    listed,
)
from fastload._core.schema import Column, Columns, Name
from fastload._values.arrays import Int64s
from fastload._values.errors import CheckError


class Renamed(SameRows):
    """The parent's fields, in the order of `old_names`, which has each one's name in the parent."""

    passes_records_on = True

    def __init__(self, parent: RowSource, old_names: Mapping[Name, Name]) -> None:
        super().__init__(parent)
        self.old_names = old_names
        self.new_names = {old: new for new, old in old_names.items()}
        self.schema = {new: parent.schema[old] for new, old in old_names.items()}

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        try:
            ragged = self.parents[0].read(rows, self._theirs(targets), places, context)
        except CheckError as error:
            error._field = self.new_names.get(error._field)
            raise
        return {self.new_names[old]: column for old, column in ragged.items()}

    def _theirs(self, targets: Targets) -> Targets:
        return {old: targets[new] for new, old in self.old_names.items() if new in targets}

    def lengths(self, rows: Rows, context: Context) -> Int64s:
        return self.parents[0].lengths(rows, context)

    def read_parts(self, parts: DocumentParts, targets: Targets, context: Context) -> None:
        self.parents[0].read_parts(parts, self._theirs(targets), context)

    def only(self, names: Collection[Name]) -> RowSource:
        kept = {new: old for new, old in self.old_names.items() if new in names}
        return type(self)(self.parents[0].only(list(kept.values())), kept)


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


def classes_of(source: RowSource) -> list[str] | None:
    """The names of the labels of the sources that this one is made of, if they all agree."""
    found = {tuple(each.classes) for each in source.lineage() if each.classes}
    return list(found.pop()) if len(found) == 1 else None
