"""A table is files of one kind, joined along the record axis. This is how it gets their bytes."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from fastload._core.damage import Losses
from fastload._core.options import SMALL_JOB, Settings
from fastload._core.rows import Context, Rows, StoredRows
from fastload._core.source import ByteSource, Seekable
from fastload._kernels.executor import for_each
from fastload._kernels.locate import Locator, Ranges
from fastload._kernels.origin import Origin
from fastload._kernels.route import Route
from fastload._kernels.spans import spans_of
from fastload._storage.memory import Memory
from fastload._storage.ranges import copy_ranges, read_ranges
from fastload._storage.tape import Tape
from fastload._storage.unpack import unpack
from fastload._tables.cursor import StreamCursor
from fastload._tables.fetch import FetchedSpans, Spans, find_in
from fastload._values.arrays import Int64s


class Table(StoredRows):
    sources: list[ByteSource]
    losses: list[Losses]
    # Says where each record is. `index` sets it.
    records: Locator
    # Each shard's native handle, once all have one.
    origins: list[Origin] | None = None

    def __init__(self, sources: list[ByteSource], settings: Settings) -> None:
        self.sources, self.settings = sources, settings
        self.losses = []

    def spans(self, rows: Rows) -> Spans | None:
        """The bytes of these rows, or None if fetching them ahead would do no good."""
        raise NotImplementedError

    def end_of(self, shard: int) -> int:
        """Where a shard's last record ends."""
        raise NotImplementedError

    def check_size(self, shard: int, size: int) -> None:
        """Raise if a stream that has proved to be this long can't hold the shard's records."""

    def in_place(self) -> bool:
        if self.origins is None and all(map(_origin_of, self.sources)):
            self.origins = [*map(_origin_of, self.sources)]
        return self.origins is not None

    def streams(self) -> bool:
        return self.has_streams() and not any(losses.places for losses in self.losses)

    def has_streams(self) -> bool:
        """Whether some shard is a stream that has no copy yet. One thread at a time may read it."""
        return self.origins is None and not all(
            isinstance(each, Seekable) or each.unpacked for each in self.sources
        )

    def threads_for(self, size: int, context: Context) -> int:
        """The threads for a read of this many bytes."""
        if self.has_streams():
            return 1
        return context.threads or self.settings.threads_for(size, self.in_flight)

    def prefetch(self, rows: Rows, context: Context, scattered: bool) -> object | None:
        if all(isinstance(each, Memory) for each in self.sources):
            return None
        spans = None if scattered and self.in_place() else self.spans(rows)
        # Unpacking the shards may be all that scattered rows need.
        if spans is None or (scattered and self._origins_for(spans[0], context)):
            return None
        return self._fetched(spans, context, scattered)

    def fetch(self, ranges: Ranges, route: Route, context: Context) -> tuple[Any, Ranges]:
        """The origins that kernels can read these ranges from, and the ranges there.

        Kernels read local files and memory as they go. Anything else is brought to memory first.
        """
        if context.prefetched:
            # Neighbouring records are read as one range, even if two windows hold them.
            windows = [window[self] for window in context.prefetched if window.get(self)]
            if windows and (found := find_in(windows, ranges, route)):
                return found
        if origins := self.origins or self._origins_for(ranges.shards, context):
            return origins, ranges
        found = find_in([self._fetched(spans_of(ranges, route), context)], ranges, route)
        assert found
        return found

    def _fetched(self, spans: Spans, context: Context, scattered: bool = False) -> FetchedSpans:
        gap = 0 if scattered else getattr(self.sources[0], "widest_gap", Seekable.widest_gap)
        fetched = FetchedSpans(spans, gap, context.recycler)
        placed, data = fetched.inventory.spans, fetched.data
        if origins := self.origins or self._origins_for(placed[0], context):
            threads = context.threads if len(data) >= SMALL_JOB else 1
            copy_ranges(origins, placed, data, threads or 1)
            return fetched
        if cursor := self._cursor(context):
            done = [
                cursor.read(shard, data.data[place : place + stop - start], start)
                for shard, start, stop, place in placed.T.tolist()
            ]
            placed = placed[:, ~np.array(done, bool)]
        shards, numbers = np.unique(placed[0], return_inverse=True)
        sources = [*map(self.seekable, shards.tolist())]
        read_ranges(sources, np.array([numbers, *placed[1:]]), data, by_segments=scattered)
        return fetched

    def _cursor(self, context: Context) -> StreamCursor | None:
        cursors = context.cursors
        if not (cursors and self.streams()):
            return None
        return cursors.of(
            self, lambda: StreamCursor(self.sources, self._check_end, cursors.threads)
        )

    def _check_end(self, shard: int, tape: Tape) -> None:
        tape.skip(max(0, self.end_of(shard) - tape.offset))
        tape.finish()
        if tape.error:
            raise tape.error
        self.check_size(shard, tape.offset)

    def _origins_for(self, shards: int | Int64s, context: Context) -> list[Any] | None:
        """Unpack any of these shards that need it. Return the origins, if each of them has one."""
        if self.in_place():
            return self.origins
        wanted = np.unique(shards).tolist()
        if not self._cursor(context):
            streams = [k for k in wanted if not isinstance(self.sources[k], Seekable)]
            threads = self.settings.threads_for(SMALL_JOB, self.in_flight)
            for_each(streams, lambda k, _: self.seekable(k), threads, waits=True)
        # A remote table may have thousands of shards, and each of its reads comes here.
        if all(_origin_of(self.sources[k]) for k in wanted):
            return [*map(_origin_of, self.sources)]
        return None

    def seekable(self, shard: int, limit: int | None = None) -> Seekable:
        """The shard's source, or for a stream, a copy that is made on first use."""
        return unpack(
            self.sources[shard], self.settings.cache, limit, damaged=self.settings.damage.skips
        )

    def make_repeatable(self) -> None:
        for k, each in enumerate(self.sources):
            if not each.repeatable:
                self.seekable(k, self.settings.max_bytes)

    def starts_of(self, counts: Sequence[int]) -> Int64s:
        """Return the row at which each shard starts, then the total."""
        starts = [0, *accumulate(counts)]
        if starts[-1] >= 1 << 63:
            raise self.sources[0].error(f"a count of {starts[-1]:,} records can't be right.")
        return np.array(starts, np.int64)

    def shard_of(self, row: int) -> tuple[int, int]:
        """A row's shard, and its number there."""
        shard = int(self.records.starts.searchsorted(row, "right")) - 1
        return shard, row - int(self.records.starts[shard])

    def edges(self) -> Int64s:
        self.index()
        return self.records.starts


def _origin_of(source: ByteSource) -> Any:
    return getattr(source.unpacked or source, "origin", None)
