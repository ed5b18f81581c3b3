"""`Windows`: runs of consecutive records, as records of their own."""

from collections.abc import Iterator

import numpy as np

from fastload._core.rows import Context, Places, Rows, RowSource, Runs, Targets, listed
from fastload._core.schema import Columns
from fastload._kernels.locate import Locator
from fastload._tables.joins import Composite
from fastload._values.arrays import Int64s, offsets_of
from fastload._views.flattening import flattened


class Windows(Composite):
    """Runs of `size` consecutive records, one every `step`."""

    def __init__(self, parent: RowSource, size: int, step: int) -> None:
        if any(column.depth for column in parent.schema.values()):
            raise ValueError("windows need records of a fixed size, such as those of a token file")
        self.parents = (parent,)
        self.size = size
        self.step = step
        self.schema = {k: c._replace(shape=(size, *c.shape)) for k, c in parent.schema.items()}
        # Any step or size past the end gives the same windows, and a huge one would overflow.
        most = min(parent.index() + 1, 2**63 - 1)
        size, step = min(size, most), min(step, most)
        edges = parent.edges()
        starts = offsets_of(np.maximum(0, (np.diff(edges) - size) // step + 1))
        self.locator = Locator(starts, edges[:-1].copy(), step)
        self.count = int(starts[-1])

    def _runs(self, rows: Rows) -> Runs:
        return Runs(self.locator.locate(listed(rows, 0)[0], 0, False).positions, self.size)

    def asks(self, rows: Rows) -> Iterator[tuple[RowSource, Rows]]:
        yield self.parents[0], self._runs(rows)

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        places = places if isinstance(places, int) else listed(rows, places)[1]
        with flattened(targets, self.schema, contiguous=False) as flat:
            self.parents[0].read(self._runs(rows), flat, places * self.size, context)
        return {}

    def edges(self) -> Int64s:
        return self.locator.starts

    def record_size(self) -> int:
        return self.size * self.parents[0].record_size()

    def signature(self) -> str:
        return self.signature_with("windows", self.size, self.step)
