"""Reaching rows of compressed files without unpacking them first."""

from collections.abc import Iterator

from fastload._engine.sink import Sink
from fastload._engine.table import Chunk, Table
from fastload._engine.threads import ANY_TIME
from fastload._values.arrays import Int64s


class Feed:
    """Serves ascending rows of an indexed table by streaming its shards once."""

    def __init__(self, table: Table) -> None:
        self.table, self.shard = table, -1
        self.chunks: Iterator[Chunk] = iter(())
        self.chunk: Chunk | None = None
        self.start = self.stop = 0  # the rows of `chunk`

    def take(self, rows: Int64s) -> Iterator[Chunk]:
        while len(rows):
            if rows[0] >= self.table.starts[self.shard + 1]:
                self.finish()
                self.shard = self.table.locate(int(rows[0]))[0]
                self.chunks = self.table.chunks(self.shard)
                self.stop = self.table.starts[self.shard]
            while rows[0] >= self.stop:
                self.chunk = next(self.chunks, None)
                if self.chunk is None:
                    raise self.table.inputs[self.shard].error("it has fewer records than it had.")
                self.start, self.stop = self.stop, self.stop + len(self.chunk)
            assert self.chunk is not None
            cut = rows.searchsorted(self.stop)
            yield self.chunk.select(rows[:cut] - self.start)
            rows = rows[cut:]

    def fill(self, rows: Int64s, sink: Sink) -> None:
        for chunk in self.take(rows):
            chunk.put(sink, 0, ANY_TIME)

    def finish(self) -> None:
        """Read the current shard to its end, which is where its checksum is."""
        for _ in self.chunks:
            pass
