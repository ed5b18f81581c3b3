"""Gathering rows from pieces that are laid out as layout.py says, with work only for each field."""

from math import prod

import numpy as np

from fastload._core.conversion import Output
from fastload._core.rows import Context, DocumentParts, Places, Rows, Targets
from fastload._core.rows import pieces as in_pieces
from fastload._core.schema import Column
from fastload._formats.arrow.buffers import plain_route
from fastload._formats.parquet.in_place import LENGTH, Values
from fastload._formats.parquet.layout import INT64, Band, DensePlan, Failure, RaggedPlan
from fastload._kernels.gather import gather
from fastload._kernels.locate import Locator, Ranges, by_shard
from fastload._kernels.memory import Recycler
from fastload._kernels.origin import Origin
from fastload._tables.routes import item_route
from fastload._values.arrays import Array, Bytes, Int64s, offsets_of, raw_bytes
from fastload._values.ragged import Ragged, outermost_row
from fastload._values.runs import expand_runs

# Scattered records are brought together about this many bytes at a time.
STAGED_SIZE = 2 << 20
# The routes that copy entries of two and of four numbers.
ENTRIES = {n: item_route(Output(None, None, Column(INT64, (n,))), INT64) for n in (2, 4)}


class LaidOutRows:
    """Piece k has the rows from `edges[k]` on. `origins[band][level][k]` is where they lie.

    The dense band may be divided in another way, by `dense_edges`.
    """

    def __init__(
        self, edges: Int64s, dense_edges: Int64s, origins: dict[Band, list[list[Origin]]]
    ) -> None:
        self.locator, self._dense_locator = Locator(edges), Locator(dense_edges)
        self.origins = origins
        # The bands whose rows are an index of strings in place.
        self.indexed: dict[Band, Values] = {}

    def locate(self, rows: Rows) -> Ranges:
        """In stored order: each run's piece, its first row there, and its place among `rows`."""
        return self.locator.locate(rows, 0)

    def read_dense(
        self, plan: DensePlan, rows: Rows, targets: Targets, places: Places, context: Context
    ) -> list[Failure]:
        (origins,) = self.origins[plan.band]
        stride = plan.record.stride
        # Sorting is what lets the kernel visit each origin once.
        sort = len(origins) > 1 or bool(origins[0].inode)
        if sort and plan.is_wide and isinstance(rows, np.ndarray):
            # Sorted rows have scattered places, which whole records bear better than many columns.
            failed = []
            for some, there in in_pieces(rows, places, STAGED_SIZE // stride + 1):
                records = self._whole_records(plan, some, context)
                found = Ranges(0, np.arange(0, records.size, stride), 1, there)
                failed += gather(plan.routes, targets, Origin(records), found, context.used)
        else:
            found = self._dense_locator.locate(rows, places, sort)
            found.positions[...] *= stride
            failed = gather(plan.routes, targets, origins, found, context.used)
        return [Failure(place, part.name, index, value) for place, part, index, value in failed]

    def _whole_records(self, plan: DensePlan, rows: Rows, context: Context) -> Bytes:
        (origins,) = self.origins[plan.band]
        stride = plan.record.stride
        found = self._dense_locator.locate(rows, 0, False)
        found.positions[...] *= stride
        records = (context.recycler or Recycler(0)).allocate((len(rows),), np.dtype(f"V{stride}"))
        found = by_shard(found) if len(origins) > 1 else found
        gather([plain_route(stride)], {None: records}, origins, found)
        return raw_bytes(records)

    def entries(self, band: Band, found: Ranges) -> tuple[Int64s, Int64s, Int64s]:
        """For each row that was located: its piece, its entry, and its place."""
        width = 4 if band in self.indexed else 2
        positions = found.positions * width * INT64.itemsize
        ranges = Ranges(found.shards, positions, found.counts, found.places)
        return _entries(self.origins[band][0], ranges, width)

    def read_ragged(
        self, plan: RaggedPlan, found: Ranges, context: Context
    ) -> tuple[Ragged, list[Failure]]:
        band, column = plan.band, plan.output.result
        origins = self.origins[band]
        pieces, entries, order = self.entries(band, found)
        levels = []
        for level in range(column.depth):
            counts = entries[:, LENGTH].copy()
            lengths = np.empty_like(counts)
            lengths[order] = counts
            levels.append(offsets := offsets_of(lengths))
            ranges = Ranges(pieces, entries[:, 0].copy(), counts, offsets[order])
            if level + 1 < column.depth:
                context.budget.spend(INT64.itemsize * int(offsets[-1]))
                pieces, entries, order = _entries(origins[level + 1], ranges, 2)
        shape = (int(levels[-1][-1]), *column.shape)
        context.budget.spend(prod(shape) * column.dtype.itemsize)
        values = np.empty(shape, column.dtype)
        failures = []
        if band in self.indexed:
            self.indexed[band].read(pieces, entries, values, ranges.places)
        elif values.size:
            failed = gather([plan.route], {None: values}, origins[-1], ranges)
            for item, _, index, value in failed:
                place = outermost_row(levels, item)
                failures.append(Failure(place, plan.output.name, index, value))
        result = column.innermost._trusted(values, levels.pop())
        while levels:
            result = Ragged._trusted(result, levels.pop())
        return result, failures

    def read_parts(
        self, plan: RaggedPlan, found: Ranges, parts: DocumentParts, target: Array
    ) -> list[Failure]:
        """`found` has located the rows of `parts`."""
        pieces, entries, order = self.entries(plan.band, found)
        positions = entries[:, 0] + parts.skips[order] * plan.route.stride
        ranges = Ranges(pieces, positions, parts.counts[order], parts.places[order])
        failed = gather([plan.route], {None: target}, self.origins[plan.band][-1], ranges)
        return [Failure(place, plan.output.name, index, value) for place, _, index, value in failed]


def _entries(origins: list[Origin], ranges: Ranges, width: int) -> tuple[Int64s, Int64s, Int64s]:
    pieces, counts, places = ranges.shards, ranges.counts, ranges.places
    if not isinstance(counts, int):
        pieces, places = pieces.repeat(counts), expand_runs(places, counts)
    entries = np.empty((len(pieces), width), np.int64)
    if len(pieces):
        in_order = Ranges(ranges.shards, ranges.positions, counts, 0)
        gather([ENTRIES[width]], {None: entries}, origins, in_order)
    return pieces, entries, places
