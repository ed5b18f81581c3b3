"""Fixed-width strings that are read into wider ones, so that they can be joined with those."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from fastload._core.conversion import Output
from fastload._core.options import Settings
from fastload._core.rows import Context, Places, Rows, Targets, listed
from fastload._core.schema import Columns
from fastload._tables.fixed import FixedTable
from fastload._tables.shards import FixedShard
from fastload._values.arrays import DType, native


class WidenedTable(FixedTable):
    """Its records have one field, of `S` or `U` values that are narrower than `wide`."""

    def __init__(self, shards: list[FixedShard], settings: Settings, wide: DType) -> None:
        super().__init__(shards, settings, False)
        # The path for streams would go around `read`.
        self.needs_seeking = True
        ((name, self.stored),) = self.columns.items()
        self.columns = {name: self.stored._replace(dtype=native(wide))}
        spare = wide.itemsize - self.stored.dtype.itemsize
        self.halves = np.dtype([("text", self.stored.dtype), ("padding", f"S{spare}")])

    def plan(self, outputs: Sequence[Output]) -> Self:
        table = super().plan([Output(each.name, each.field, self.stored) for each in outputs])
        table.outputs, table.schema = outputs, {each.name: each.result for each in outputs}
        table.least_size = None
        return table

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        there = (
            slice(places, places + len(rows))
            if isinstance(places, int)
            else listed(rows, places)[1]
        )
        texts = {}
        for name in self.schema:
            halves = targets[name].view(self.halves)
            halves["padding"][there] = b""
            texts[name] = halves["text"]
        return super().read(rows, texts, places, context)
