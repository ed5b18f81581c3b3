"""The block shuffle for files whose rows come in groups that are decoded from their start.

Saved state relies on this order.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from fastload._batching.order import ROTATION, RUNS, RUNS_IN_A_WINDOW, Blocks, permuted
from fastload._batching.schedules import BlockShuffle
from fastload._core.rows import Rows, RowSource, Runs, StoredRows
from fastload._kernels.locate import Locator
from fastload._values.arrays import Int64s, offsets_of
from fastload._values.lazy import lazy


@dataclass(frozen=True)
class GroupShuffle(BlockShuffle):
    edges: Int64s = field(kw_only=True, compare=False)

    def _blocks(self, seed: int, epoch: int) -> Blocks:
        sizes = (self.length, self.run_length, seed, epoch, self.rank, self.world_size)
        return Lanes(*sizes, self.edges)


@dataclass(frozen=True)
class Lanes(Blocks):
    """The groups are shuffled, and each rank gets one stretch of the result.

    That is cut into lanes, and a window takes the next run of each. So a window mixes many groups,
    however large they are, and yet each group is decoded just once, from front to back.
    """

    edges: Int64s = field(compare=False)
    continues = True

    @lazy
    def _shuffled(self) -> Locator:
        """From a position in the epoch to a row."""
        key = (self.seed, self.epoch)
        # One more cut moves the lanes with each epoch, even if there is only one group.
        edges = np.union1d(self.edges, permuted(range(1), self.length, ROTATION, *key))
        order = permuted(range(len(edges) - 1), len(edges) - 1, RUNS, *key)
        return Locator(offsets_of(np.diff(edges)[order]), edges[order])

    @lazy
    def _lanes(self) -> list[range]:
        """A lane starts with a group if one is near, since the rows before it would be decoded."""
        stretch, starts = self.stretch, self._shuffled.starts
        cuts = {stretch.start, stretch.stop}
        for lane in range(1, RUNS_IN_A_WINDOW):
            even = stretch.start + len(stretch) * lane // RUNS_IN_A_WINDOW
            after = int(starts.searchsorted(even, "right"))
            nearest = min(starts[after - 1 : after + 1].tolist(), key=lambda at: abs(at - even))
            is_near = abs(nearest - even) * RUNS_IN_A_WINDOW <= len(stretch)
            cuts.add(nearest if is_near and nearest in stretch else even)
        return [range(*each) for each in pairwise(sorted(cuts))]

    def runs(self, number: int) -> Iterator[range]:
        window = self.window(number)
        before, after = (self._taken(at - self.stretch.start) for at in (window.start, window.stop))
        for lane, first, stop in zip(self._lanes, before, after, strict=True):
            if first < stop:
                found = self._shuffled.locate(Runs.of([lane[first:stop]]), 0)
                yield from map(range, found.positions, found.positions + found.counts)

    def _taken(self, count: int) -> Iterator[int]:
        """How many of a stretch's first rows each lane gives. All lanes end together."""
        rest = len(self.stretch)
        for lane in self._lanes:
            own = count * len(lane) // rest
            count -= own
            rest -= len(lane)
            yield own


def group_edges(source: RowSource) -> Int64s | None:
    """The rows at which the source's groups start, and then their number.

    It is None if there are no groups, or if a view doesn't keep neighbouring rows together.
    """
    tables = source.tables()
    grouped = [table.group_edges() is not None for table in tables]
    # Lanes are no order in which a compressed file could be streamed.
    others = [table for table, has_groups in zip(tables, grouped, strict=True) if not has_groups]
    if not any(grouped) or not all(table.in_place() for table in others):
        return None
    return _edges(source)


def _edges(source: RowSource) -> Int64s | None:
    count = source.index()
    if isinstance(source, StoredRows) and not source.parents:
        own = source.group_edges()
        return np.array([0, count]) if own is None else own
    # A view that scatters rows would list them all, so a few are tried first.
    if count < 2 or not all(_as_range(rows) for _, rows in source.asks(range(2))):
        return None
    found, done = [np.array([0, count])], 0
    for parent, asked in source.asks(range(count)):
        rows, edges = _as_range(asked), _edges(parent)
        if not rows or edges is None:
            return None
        # Parents lie side by side if each has all the rows, and otherwise end to end.
        found.append(edges.clip(rows.start, rows.stop) - rows.start + done % count)
        done += len(rows)
    return np.unique(np.concatenate(found)) if done % count == 0 else None


def _as_range(rows: Rows) -> range | None:
    if isinstance(rows, Runs) and len(rows.starts) == 1:
        return range(rows.starts[0], rows.starts[0] + len(rows))
    return rows if isinstance(rows, range) and rows.step == 1 else None
