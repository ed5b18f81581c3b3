"""Reading framed records in order before they have an index, by cutting the shards as they come."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from fastload._kernels.executor import Executor
from fastload._tables.cutting import joined
from fastload._tables.shards import Frames


class Chunk(NamedTuple):
    """Consecutive records in memory, and their rows."""

    rows: range
    frames: Frames

    def part(self, rows: range) -> Frames:
        """The records that are among `rows`, with only their own bytes."""
        frames, first = self.frames, self.rows.start
        start, stop = max(0, rows.start - first), min(len(self.rows), rows.stop - first)
        base, ends = frames.starts[start], frames.ends[start:stop]
        data, starts = frames.data[base : ends[-1]], frames.starts[start:stop] - base
        ids = np.arange(stop - start)
        return Frames(data, starts, ends - base, ids, lambda k: frames.location(start + k))


class Chunks(list[Chunk]):
    def frames(self, rows: range) -> Frames:
        return joined([chunk.part(rows) for chunk in self])


class RecordCursor:
    """A place among the records of `count` shards, which `cut(k)` gives a chunk at a time."""

    def __init__(self, cut: Callable[[int], Iterator[Frames]], count: int, ahead: int) -> None:
        def begun(shard: int, _: object) -> Iterator[Frames]:
            # Asking for a second chunk sets the shard's stream reading ahead.
            chunks = cut(shard)
            return chain([*islice(chunks, 2)], chunks)

        self.coming = chain.from_iterable(Executor(range(count), begun, ahead, ahead, False))
        self.chunks: deque[Chunk] = deque()
        self.reached = 0

    def count_through(self, rows: range) -> int:
        while True:
            while self.chunks and self.chunks[0].rows.stop <= rows.start:
                self.chunks.popleft()
            if self.reached >= rows.stop or not (frames := next(self.coming, None)):
                return min(self.reached, rows.stop)
            self.chunks.append(Chunk(range(self.reached, self.reached + len(frames.ids)), frames))
            self.reached += len(frames.ids)

    def holding(self, rows: range) -> Chunks:
        """The chunks that these rows are in."""
        return Chunks(
            chunk
            for chunk in self.chunks
            if chunk.rows.start < rows.stop and rows.start < chunk.rows.stop
        )

    def finish(self) -> None:
        """Nothing is left to check: the end of the records is found by reading past them."""
