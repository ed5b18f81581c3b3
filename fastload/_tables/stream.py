"""Loading whole shards from front to back, with neither an index nor a copy on disk."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import prod
from typing import Any

from fastload._core.options import READS_AT_ONCE, SMALL_JOB
from fastload._core.readahead import DEPTH, SEGMENT
from fastload._core.rows import Context, Targets
from fastload._core.schema import Columns
from fastload._core.source import Seekable
from fastload._kernels.builder import Builder
from fastload._kernels.executor import Turn, for_each
from fastload._tables.table import Table
from fastload._values.errors import CheckError
from fastload._values.ragged import Ragged, Strings, Text

# The work on a file this small is mostly Python's, and threads would only fight over the GIL.
TINY_FILE = 16 << 10
# Inflating a byte takes about as long as reading this many.
INFLATING_COST = 4


class StreamingTable(Table):
    """A table whose shards can be cut into chunks of whole records as they are read."""

    def chunks(self, shards: range) -> Iterator[tuple[Any, int, float]]:
        """Cut shards into chunks, each with its shard and how far that is read."""
        raise NotImplementedError

    def put(self, chunk: Any, builder: Builder, fraction: float, turn: Turn, /) -> int:
        """Add a chunk's records to `builder`, and return their number."""
        raise NotImplementedError

    def must_stream(self) -> bool:
        """Whether the quickest way to read every record is to cut the shards as they come."""
        return self.streams()

    def load(self, out: Targets, context: Context) -> Columns:
        if self.must_stream():
            return load_streams([self], out, context)
        return super().load(out, context)

    def sizes_on_disk(self) -> list[int]:
        """A guess at how much work each shard is."""
        sizes = [source.stored_size for source in self.sources]
        return [SMALL_JOB if size is None else max(1, size) for size in sizes]

    def scan_threads(self) -> int:
        """The threads for reading through every shard."""
        # A read from a pipe can block for ever, and only the main thread hears Ctrl-C.
        if not all(each.repeatable for each in self.sources):
            return 1
        size, count = sum(self.sizes_on_disk()), len(self.sources)
        if self.in_flight > 1 and count > 1 and not self.settings.threads:
            # A small file has few requests of its own to overlap, so more files are read at once.
            requests = min(DEPTH, max(1, -(-size // count // SEGMENT)))
            return min(count, self.in_flight, READS_AT_ONCE * DEPTH // requests)
        if self.streams():
            size *= INFLATING_COST
        return self.settings.threads_for(size if size > TINY_FILE * count else 0, self.in_flight)

    def stream(self, builder: Builder, context: Context) -> None:
        """Add every record to `builder`."""
        threads = self.scan_threads()
        offsets = [0, *accumulate(self.sizes_on_disk())]
        slow = [
            each for each in self.sources if each.in_flight > 1 or not isinstance(each, Seekable)
        ]

        def by_chunk(shards: range, builder: Builder, threads: int) -> None:
            """The threads take turns to read a chunk, and decode at the same time."""
            start, stop = offsets[shards.start], offsets[shards.stop]

            def put(item: tuple[Any, int, float], turn: Turn) -> None:
                chunk, k, fraction = item
                if fraction:
                    done = offsets[k] + (offsets[k + 1] - offsets[k]) * fraction
                    fraction = (done - start) / (stop - start)
                count = self.put(chunk, builder, fraction, turn)
                if context.progress:
                    context.progress(count)

            for_each(self.chunks(shards), put, threads)

        def by_shard(k: int, turn: Turn) -> None:
            """Inflating or waiting is the slow step, and can only be shared a file at a time."""
            own = Builder(builder.schema, {}, builder.budget)
            try:
                by_chunk(range(k, k + 1), own, 1)
            except CheckError as error:
                # The element's index depends on the shards before, so it is only known in turn.
                with turn:
                    before = builder.items(error._field) * prod(builder.schema[error._field].shape)
                    raise CheckError(before + error.index, error.value, error._message) from None
            builder.absorb(own, offsets[k + 1] / offsets[-1], turn)

        if len(slow) > 1 and threads > 1 and not builder.targets:
            for_each(range(len(self.sources)), by_shard, threads)
        else:
            by_chunk(range(len(self.sources)), builder, threads)


def load_streams(tables: Sequence[StreamingTable], out: Targets, context: Context) -> Columns:
    """Every record of these tables, which have one schema, end to end."""
    schema, counts = tables[0].schema, [table.count for table in tables]
    expected = None if None in counts else sum(filter(None, counts))
    context.budget.require(tables[0].new_bytes(expected or 0, out))
    builder = Builder(schema, out, context.budget, expected)
    for table in tables:
        table.stream(builder, context)
    for name, array in out.items():
        if len(array) != builder.count:
            raise builder.mismatch(name, f"{builder.count:,}")
    columns = builder.finish(Ragged, Strings, Text) | out
    return {name: columns[name] for name in schema}
