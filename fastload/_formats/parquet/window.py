"""Decoded rows in memory. Only the wanted ones are kept, end to end, and numbered by their rank."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastload._core.rows import Rows, Runs, listed
from fastload._core.schema import Columns
from fastload._formats.parquet.layout import Band, ReadPlan, fill_records, tables_of
from fastload._formats.parquet.pieces import LaidOutRows
from fastload._kernels.locate import Locator
from fastload._kernels.memory import Recycler
from fastload._kernels.origin import Origin
from fastload._values.arrays import BYTE, Int64s, offsets_of
from fastload._values.ragged import unnest
from fastload._values.runs import expand_runs


class SortedRuns(NamedTuple):
    """Ascending runs that don't overlap, and the rank of each one's first row."""

    starts: Int64s
    stops: Int64s
    ranks: Int64s

    @classmethod
    def of(cls, rows: Rows) -> "SortedRuns":
        if isinstance(rows, range) and rows.step == 1:
            rows = Runs.of([rows])
        runs = rows if isinstance(rows, Runs) else Runs(listed(rows, 0)[0], 1)
        order = np.argsort(runs.starts)
        order = order[runs.lengths[order] > 0]
        starts = runs.starts[order]
        stops = np.maximum.accumulate(starts + runs.lengths[order])
        is_first = np.append(True, starts[1:] > stops[:-1])[: len(starts)]
        starts, stops = starts[is_first], stops[np.roll(is_first, -1)]
        return cls(starts, stops, offsets_of(stops - starts)[:-1])

    @property
    def total(self) -> int:
        return int((self.stops - self.starts).sum())


class WindowBuilder:
    """A window that is being filled. Threads add pieces to it, in any order."""

    def __init__(self, plan: ReadPlan, wanted: SortedRuns, recycler: Recycler) -> None:
        self.plan, self.wanted = plan, wanted
        stride = plan.dense.record.stride if plan.dense else 0
        self.records = recycler.allocate((wanted.total, stride), BYTE)
        # By the rank of a piece's first row: for each ragged band, its tables and its values.
        self.ragged: dict[int, list[list[Origin]]] = {}
        self.ragged_items = 0

    def add(self, rows: range, columns: Columns, first: int) -> None:
        """Keep those of `rows` that are wanted. The columns start at row `first`."""
        starts, stops, ranks = self.wanted
        runs = slice(stops.searchsorted(rows.start, "right"), starts.searchsorted(rows.stop))
        own = np.maximum(starts[runs], rows.start)
        lengths = np.minimum(stops[runs], rows.stop) - own
        if not len(own):
            return
        rank, count = int(ranks[runs.start] + own[0] - starts[runs.start]), int(lengths.sum())
        some: Any = slice(int(own[0]) - first, int(own[0]) - first + count)
        if len(own) > 1:
            some = expand_runs(own - first, lengths)
        if dense := self.plan.dense:
            kept: Columns = {name: columns[name][some] for name in dense.band}
            fill_records(dense.record, kept, self.records[rank : rank + count])
        ragged = []
        for each in self.plan.ragged:
            whole = columns[each.band[0]]
            # A slice would keep the whole piece in memory, which is too much for a few rows.
            is_few = len(own) == 1 and 8 * count < len(whole)
            ragged.append(whole[np.arange(some.start, some.stop) if is_few else some])
            self.ragged_items += unnest(ragged[-1])[1].size
        self.ragged[rank] = [[Origin(table) for table in tables_of(each)] for each in ragged]


class DecodedRows:
    """The rows of one builder, or of the few that a batch spans."""

    def __init__(self, builders: Sequence[WindowBuilder], row_count: int) -> None:
        self.builders = builders
        plan = builders[0].plan
        firsts = offsets_of(np.array([len(builder.records) for builder in builders]))
        edges: list[int] = []
        origins: dict[Band, list[list[Origin]]] = {}
        pieces = []
        for first, builder in zip(firsts.tolist(), builders, strict=False):
            for rank in sorted(builder.ragged):
                edges.append(first + rank)
                pieces.append(builder.ragged[rank])
        for k, each in enumerate(plan.ragged):
            levels = range(each.output.column.depth + 1)
            origins[each.band] = [[piece[k][level] for piece in pieces] for level in levels]
        if plan.dense:
            origins[plan.dense.band] = [[Origin(builder.records) for builder in builders]]
        self.pieces = LaidOutRows(np.array([0, *edges[1:], firsts[-1]]), firsts, origins)
        shifted = [
            d.wanted._replace(ranks=d.wanted.ranks + k)
            for d, k in zip(builders, firsts[:-1], strict=True)
        ]
        runs = np.concatenate([*shifted, np.full((3, 1), -1)], axis=1)
        starts, stops, ranks = runs[:, np.argsort(runs[0], kind="stable")]
        # Rows before the first run fall in one that is empty.
        starts[0] = stops[0] = ranks[0] = 0
        self._runs = Locator(np.append(starts, row_count), ranks.copy())
        self._rank_stops = ranks + stops - starts

    def ranks(self, rows: Rows) -> Rows | None:
        """The same request, in the rows of `pieces`, or None if any of them isn't here."""
        found = self._runs.locate(rows, 0, False)
        if (found.positions + found.counts > self._rank_stops[found.shards]).any():
            return None
        if isinstance(found.counts, int):
            ranks: Int64s = found.positions
            return ranks
        return Runs(found.positions, found.counts)
