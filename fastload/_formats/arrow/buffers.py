"""Where a leaf's buffers lie in many pieces, and the gathering of their bytes.

A piece is a record batch. Everything here is an array with an entry for each piece, so that a read
does no Python work for each one that it touches.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from fastload._core.options import SMALL_JOB, Settings
from fastload._core.rows import Context
from fastload._core.source import Seekable
from fastload._formats.arrow.compact import CompactBuffers
from fastload._formats.arrow.leaves import Leaf
from fastload._kernels.executor import for_each
from fastload._kernels.gather import gather
from fastload._kernels.locate import Ranges, by_shard
from fastload._kernels.route import Recipe, Route
from fastload._kernels.spans import spans_of
from fastload._storage.ranges import copy_ranges, read_ranges
from fastload._tables.fetch import FetchedSpans, find_in
from fastload._values.arrays import Array, DType, Int64s, offsets_of
from fastload._values.runs import Part, divide_runs

# The rows of a node's table. LENGTH counts its elements. NULLS_SOURCE is -1 if none is null.
# The positions of bitmaps count bits. After a VIEW, LENGTH is the number of its data buffers.
LENGTH, NULLS_SOURCE, NULLS_POSITION, SOURCE, POSITION = ROWS = range(5)
# A thread gathers about this many bytes at a time.
TASK_SIZE = 16 << 20


class Buffers:
    """`table[node, row, piece]` describes one leaf's arrays, whose bytes lie in `sources`.

    `heaps` has the source, position and size of each data buffer of a VIEW, piece after piece.
    """

    def __init__(self, leaf: Leaf, table: Int64s, heaps: Int64s, sources: list[Seekable]) -> None:
        self.leaf, self.table, self.heaps, self.sources = leaf, table, heaps, sources
        self.has_nulls = [bool((node[NULLS_SOURCE] >= 0).any()) for node in table]
        self.first_heaps = offsets_of(table[-1, LENGTH]) if heaps.size else None
        # Each source's native handle, or None where it has none yet.
        self.origins: list[Any] = [source.origin for source in sources]
        self.in_place = all(self.origins)
        compact = (each for each in sources if isinstance(each, CompactBuffers))
        # The one that all its files share, if any of them is compressed.
        self.inflater = next((each.inflater for each in compact if each.is_compressed), None)

    @classmethod
    def joined(cls, parts: Sequence["Buffers"]) -> "Buffers":
        """Those of several files, each of which has one source."""
        for number, part in enumerate(parts):
            part.table[:, SOURCE] = part.heaps[0] = number
            nulls = part.table[:, NULLS_SOURCE]
            nulls[nulls >= 0] = number
        table = np.concatenate([part.table for part in parts], axis=2)
        heaps = np.concatenate([part.heaps for part in parts], axis=1)
        return cls(parts[0].leaf, table, heaps, [part.sources[0] for part in parts])

    def unpack(self, numbers: list[int], settings: Settings) -> None:
        """Give each of these sources that is compact a plain copy, which kernels can read."""

        def copy(number: int, _: object) -> None:
            source = self.sources[number]
            if isinstance(source, CompactBuffers):
                self.origins[number] = source.copied(settings.cache).origin

        lacking = [number for number in numbers if not self.origins[number]]
        if lacking and settings.cache:
            threads = settings.threads_for(SMALL_JOB, self.sources[0].in_flight)
            for_each(lacking, copy, threads, waits=True)
            self.in_place = all(self.origins)


@dataclass(slots=True)
class Gatherer:
    """Moves the bytes of one leaf, for one read."""

    buffers: Buffers
    settings: Settings
    context: Context
    # Whether the rows come from all over the files, or else are one long run.
    scattered: bool = False
    scans: bool = False
    # Bytes that have been brought to memory. With `keeps`, all that are asked for are added.
    fetched: list[FetchedSpans] = field(default_factory=list)
    keeps: bool = False

    def items(self, dtype: DType, sources: Int64s, positions: Int64s, counts: Any) -> Array:
        """Runs of stored items, end to end. `counts` is an array, or one number for all."""
        total = len(sources) * counts if isinstance(counts, int) else int(counts.sum())
        items = np.empty(total, dtype)
        self.move(plain_route(dtype.itemsize), items, Ranges(sources, positions, counts, 0), total)
        return items

    def move(self, route: Route, target: Array, ranges: Ranges, total: int) -> list[Any]:
        """Gather `total` items into `target`. Return the values that failed their checks."""
        if not total:
            return []

        def run(some: Ranges, _: object = None) -> list[Any]:
            origins, found = self.fetch(some, route)
            return gather([route], {None: target}, origins, found, self.context.used)

        size = total * route.stride
        if size < SMALL_JOB:
            return run(by_shard(ranges) if len(self.buffers.sources) > 1 else ranges)
        in_flight = self.buffers.sources[0].in_flight
        threads = self.context.threads or self.settings.threads_for(size, in_flight)
        most = min(TASK_SIZE, size // threads) // route.stride + 1
        tasks = _divided(by_shard(ranges), most, route.stride)
        for task in tasks:
            task.scans = self.scans
        return [*chain(*for_each(tasks, run, threads))]

    def fetch(self, ranges: Ranges, route: Route) -> tuple[Any, Ranges]:
        """The origins that kernels can read these ranges from, and the ranges there."""
        buffers = self.buffers
        if self.fetched and (found := find_in(self.fetched, ranges, route)):
            return found
        at_hand = buffers.in_place
        if not at_hand:
            numbers = np.unique(ranges.shards).tolist()
            if self.scattered:
                buffers.unpack(numbers, self.settings)
            at_hand = all(buffers.origins[number] for number in numbers)
        if at_hand and (self.scattered or not self.keeps):
            return buffers.origins, ranges
        gap = 0 if self.scattered else Seekable.widest_gap
        fetched = FetchedSpans(spans_of(ranges, route), gap, None)
        placed = fetched.inventory.spans
        if at_hand:
            copy_ranges(buffers.origins, placed, fetched.data, 1)
        else:
            by_segments = self.scattered and buffers.sources[0].in_flight > 1
            read_ranges(buffers.sources, placed, fetched.data, by_segments)
        if self.keeps:
            self.fetched.append(fetched)
        found = find_in([fetched], ranges, route)
        assert found
        return found


@cache
def plain_route(size: int) -> Route:
    """The route that copies items of this many bytes."""
    item = np.dtype(f"V{size}")
    return Route([Part(Recipe(item, item))], size)


def _divided(ranges: Ranges, most: int, stride: int) -> list[Ranges]:
    """The same items, in groups of about `most`. Each entry has a place."""
    lengths = np.broadcast_to(ranges.counts, len(ranges.positions))
    runs, skips, counts, bounds = divide_runs(lengths, most)
    positions, places = ranges.positions[runs] + skips * stride, ranges.places[runs] + skips
    entries = np.array([ranges.shards[runs], positions, counts, places])
    return [
        Ranges(sources, positions, 1 if (counts == 1).all() else counts, places)
        for sources, positions, counts, places in np.split(entries, bounds, axis=1)
    ]
