"""Reading shards from front to back, which needs neither an index nor an unpacked copy."""

from collections.abc import Iterator
from itertools import accumulate

from fastload._engine.sink import Sink
from fastload._engine.table import Chunk, Table, size_on_disk
from fastload._engine.threads import ANY_TIME, Turn, for_each
from fastload._io.inputs import Seekable
from fastload._values.arrays import Int64s
from fastload._values.errors import CheckError


def stream_all(table: Table, sink: Sink) -> None:
    """Add every record to `sink`."""
    # A read from a pipe can block for ever, and only the main thread hears Ctrl-C.
    piped = not all(each.repeatable for each in table.inputs)
    threads = 1 if piped else table.scan_threads()
    packed = sum(not isinstance(each, Seekable) for each in table.inputs)
    if packed > 1 and threads > 1 and not sink.has_out:
        _by_shard(table, sink, threads)
    else:
        _by_chunk(table, range(len(table.inputs)), sink, threads)


def _by_chunk(table: Table, shards: range, sink: Sink, threads: int) -> None:
    """The threads take turns to read a chunk, and decode at the same time."""

    def chunks() -> Iterator[tuple[Chunk, float]]:
        sizes = [size_on_disk(table.inputs[k]) for k in shards]
        total = sum(sizes)
        for k, size, end in zip(shards, sizes, accumulate(sizes), strict=True):
            for chunk in table.chunks(k):
                yield chunk, chunk.fraction and (end - size * (1 - chunk.fraction)) / total

    for_each(table.merged(chunks()), lambda item, turn: item[0].put(sink, item[1], turn), threads)


def _by_shard(table: Table, sink: Sink, threads: int) -> None:
    """Inflating is the slow step, and it can only be shared out by giving each thread a file."""
    ends = list(accumulate(map(size_on_disk, table.inputs)))

    def read_aside(k: int, turn: Turn) -> None:
        aside = Sink(sink.outputs, sink.budget)
        try:
            _by_chunk(table, range(k, k + 1), aside, 1)
        except CheckError as error:
            # The element's index depends on the shards before, so it is only known in turn.
            with turn:
                raise sink.renumbered(error) from None
        sink.absorb(aside, ends[k] / ends[-1], turn)

    for_each(range(len(ends)), read_aside, threads)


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
