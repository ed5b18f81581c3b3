"""Sources that come with their records: other datasets, and users' own objects."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any

import numpy as np

from fastload._core.conversion import Output
from fastload._core.rows import Context, Places, Rows, RowSource, StoredRows, Targets
from fastload._core.schema import Columns, Name
from fastload._dataset.base import BaseDataset
from fastload._stages.map import Mapped
from fastload._tables.objects import rows_of_object
from fastload._views import Cast, Mix, Renamed, Sliced, with_casts

# An odd number with no pattern in its bits, so that other seeds are far from those of users.
SALT = 0x9E3779B97F4A7C15


@dataclass(slots=True)
class Records:
    """A `Dataset`, or any other object whose items are records."""

    source: Any


def holds_records(source: Any) -> bool:
    """Whether its items are records, and not paths or bytes."""
    if isinstance(source, list | tuple):
        first = source[0] if source else None
        if isinstance(first, list):
            return not first or holds_records(first)
        return isinstance(first, Mapping | Number | np.bool_)
    if isinstance(source, str | os.PathLike) or not hasattr(source, "__getitem__"):
        return False
    if hasattr(source, "shape") and hasattr(source, "dtype"):
        return True
    with suppress(TypeError), memoryview(source):
        return False
    return hasattr(source, "__len__")


class ReadyRows(StoredRows):
    """Records that are ready to be read, in the place of those that a format would give."""

    # How many members before it, in a dict of sources, are the same column.
    repeat = 0
    # Whether other columns lie beside it there.
    has_neighbours = False

    def __init__(self, source: Any) -> None:
        if isinstance(source, BaseDataset):
            self.records, is_bare = source._source, source._bare
        else:
            self.records, is_bare = rows_of_object(source), False
        self.count = self.records.index()
        self.names = {None if is_bare else name: name for name in self.records.schema}
        self.columns = {field: self.records.schema[name] for field, name in self.names.items()}

    def plan(self, outputs: Sequence[Output]) -> Any:
        names = {each.name: self.names[each.field] for each in outputs}
        source = self.records.only(list(names.values()))
        if self.has_neighbours and any(isinstance(each, Mix) for each in source.lineage()):
            # A mix would move on with each epoch, and leave the columns beside it behind.
            source = Sliced(source, range(source.index()))
        if self.repeat:
            source = Reseeded(source, self.repeat)
        casts = {}
        for each in outputs:
            if each.result.is_text != self.columns[each.field].is_text:
                casts[each.name] = Cast(bytes)
            elif each.convert or each.bounds:
                casts[each.name] = Cast(each.convert, each.bounds)
        return with_casts(Renamed(source, names), casts)


def place_side_by_side(members: Sequence[tuple[StoredRows, Name]]) -> None:
    """One column under two names gets other random choices, but two of one record agree."""
    seen = Counter[object]()
    for member, field in members:
        if isinstance(member, ReadyRows):
            maps = [each for each in member.records.lineage() if isinstance(each, Mapped)]
            column = (member.names[field], *(id(each.function) for each in maps))
            member.repeat = seen[column]
            member.has_neighbours = len(members) > 1
            seen[column] += 1


class Reseeded(Sliced):
    """All of the parent's records, with other random choices."""

    def __init__(self, parent: RowSource, number: int) -> None:
        super().__init__(parent, range(parent.index()))
        self.salt = number * SALT % 2**64

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        if shared := context.stages:
            # The copy shares the list of lost records.
            seed = None if shared.seed is None else shared.seed ^ self.salt
            context = replace(context, stages=replace(shared, seed=seed))
        return super().read(rows, targets, places, context)

    def signature(self) -> str:
        return self.parents[0].signature()
