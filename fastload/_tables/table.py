"""A table is files of one kind, joined along the record axis. This is what all tables share."""

from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate
from typing import Any, Protocol, Self

import numpy as np

from fastload._core.conversion import Output
from fastload._core.damage import Losses
from fastload._core.options import SMALL_JOB, Settings
from fastload._core.rows import Context, Places, Rows, RowSource, Targets
from fastload._core.schema import Columns, Name, Schema
from fastload._core.source import ByteSource, Derived, Memory, Seekable
from fastload._kernels.builder import Builder
from fastload._kernels.executor import Turn
from fastload._kernels.locate import Ranges
from fastload._kernels.origin import Origin
from fastload._kernels.route import Route
from fastload._kernels.spans import spans_of
from fastload._storage.unpack import unpack
from fastload._tables.distant import shards_at_once
from fastload._tables.fetch import Forward, Held, Spans, translated
from fastload._tables.stream import load_streams
from fastload._values.arrays import Int64s

# The work on a file this small is mostly Python's, and threads would only fight over the GIL.
TINY_FILE = 16 << 10


class RecordIndex(Protocol):
    """Says where a table's records are. `_kernels/locate.pyx` has the usual one."""

    @property
    def starts(self) -> Int64s:
        """The row at which each shard starts, then the total."""

    def locate(self, rows: Rows, places: Places, sort: bool, /) -> Ranges:
        """The rows' bytes, in file order if `sort`."""


class Table(RowSource):
    # The columns as they are stored. `schema` has those that are read, as they are converted.
    columns: Schema
    outputs: Sequence[Output] = ()
    records: RecordIndex
    # Each shard's native handle, once all have one.
    origins: list[Origin] | None = None

    def __init__(self, sources: list[ByteSource], settings: Settings) -> None:
        self.sources, self.settings = sources, settings
        self.losses: list[Losses] = []

    def plan(self, outputs: Sequence[Output]) -> Self:
        """The same records, read as these outputs. All that a read can know ahead is done here."""
        table = object.__new__(type(self))
        table.__dict__ = {**vars(self), "outputs": outputs, "least_size": None}
        table.schema = {output.name: output.result for output in outputs}
        return table

    def only(self, names: Collection[Name]) -> RowSource:
        return self.plan([output for output in self.outputs if output.name in names])

    def spans(self, rows: Rows) -> Spans | None:
        """The bytes to hold for these rows, or None if holding them would do no good."""
        raise NotImplementedError

    def chunks(self, shards: range) -> Iterator[tuple[Any, int, float]]:
        """Cut shards into chunks of whole records, each with its shard and how far that is read."""
        raise NotImplementedError

    def put(self, chunk: Any, builder: Builder, fraction: float, turn: Turn, /) -> int:
        """Add a chunk's records to `builder`, and return their number."""
        raise NotImplementedError

    def stream(self, builder: Builder, context: Context) -> None:
        """Add every record to `builder`."""
        raise NotImplementedError

    def end_of(self, shard: int) -> int:
        """Where a shard's last record ends."""
        raise NotImplementedError

    def check_size(self, shard: int, size: int) -> None:
        """Raise if a stream that has proved to be this long can't hold the shard's records."""

    def streams(self) -> bool:
        """Whether rows in ascending order are best reached by reading through the shards."""
        return self.packed() and not any(losses.places for losses in self.losses)

    def packed(self) -> bool:
        """Whether some shard is a stream that has no copy yet. One thread at a time may read it."""
        return self.origins is None and not all(
            isinstance(each, Seekable) or each.unpacked for each in self.sources
        )

    def must_stream(self) -> bool:
        """Whether the quickest way to read every record is to cut the shards as they come."""
        return self.streams()

    def load(self, out: Targets, context: Context) -> Columns:
        if self.must_stream():
            return load_streams([self], out, context)
        return super().load(out, context)

    def fetch(self, ranges: Ranges, route: Route, context: Context) -> tuple[Any, Ranges]:
        """The origins that kernels can read these ranges from, and the ranges there.

        Kernels read local files and memory as they go. Anything else is brought to memory first.
        """
        held = [*filter(None, [each.get(self) for each in context.held])] if context.held else None
        # Neighbouring records are read as one range, even if two windows hold them.
        if held and (found := translated(held, ranges, route)):
            return found
        if origins := self.origins or self.reach(ranges.shards, context.forward):
            return origins, ranges
        found = translated([Held(self, spans_of(ranges, route), context)], ranges, route)
        assert found
        return found

    def native(self) -> list[Origin] | None:
        """The origins, if every shard has one by now."""
        if self.origins is None and all(map(_origin_of, self.sources)):
            self.origins = [*map(_origin_of, self.sources)]
        return self.origins

    def reach(self, shards: int | Int64s, forward: Forward | None) -> list[Any] | None:
        """Unpack any of these shards that need it. Return the origins, if each of them has one."""
        if self.native():
            return self.origins
        wanted = np.unique(shards).tolist()
        if not (forward and self.streams()):
            for k in wanted:
                self.seekable(k)
        # A remote table may have thousands of shards, and each of its reads comes here.
        reached = all(_origin_of(self.sources[k]) for k in wanted)
        return [*map(_origin_of, self.sources)] if reached else None

    def seekable(self, shard: int, limit: int | None = None) -> Seekable:
        """The shard's source, or for a stream, a copy that is made on first use."""
        return unpack(self.sources[shard], self.settings.cache, limit, damaged=self.settings.skip)

    def make_repeatable(self) -> None:
        """Copy any pipes, which can be read only once."""
        for k, each in enumerate(self.sources):
            if not each.repeatable:
                self.seekable(k, self.settings.max_bytes)

    @property
    def remote(self) -> bool:
        return self.settings.remote

    def in_memory(self) -> bool:
        return all(isinstance(each, Memory) for each in self.sources)

    def sizes_on_disk(self) -> list[int]:
        """A guess at how much work each shard is."""
        sizes = []
        for source in self.sources:
            while source.size is None and isinstance(source, Derived):
                source = source.source
            sizes.append(SMALL_JOB if source.size is None else max(1, source.size))
        return sizes

    def scan_threads(self) -> int:
        """The threads for reading through every shard."""
        if self.remote and len(self.sources) > 1:
            return self.settings.threads or shards_at_once(self.sizes_on_disk())
        size = sum(self.sizes_on_disk()) * (4 if self.streams() else 1)
        return self.settings.threads_for(size if size > TINY_FILE * len(self.sources) else 0)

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
        return self.records.starts

    def tables(self) -> list["Table"]:
        return [self]

    def close(self) -> None:
        for each in self.sources:
            each.close()


def _origin_of(source: ByteSource) -> Any:
    return getattr(source.unpacked or source, "origin", None)
