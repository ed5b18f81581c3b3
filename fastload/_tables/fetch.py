"""Bringing ranges of a table's bytes to memory, where kernels can't or shouldn't read in place.

That serves sources without a native handle, compressed streams in order, and the windows of a block
shuffle. Whichever it is, the records are then decoded and placed as if they came from a file.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fastload._core.options import SMALL_JOB
from fastload._core.rows import Context, Rows, RowSource, Targets
from fastload._core.source import Seekable
from fastload._kernels.executor import for_each
from fastload._kernels.gather import gather
from fastload._kernels.locate import Ranges
from fastload._kernels.memory import Recycler
from fastload._kernels.origin import Origin
from fastload._kernels.route import Route
from fastload._kernels.spans import Inventory, relocated
from fastload._storage.tape import Tape
from fastload._tables.distant import copy_from_segments
from fastload._values.arrays import BYTE, Int64s
from fastload._values.errors import TruncationError
from fastload._values.runs import BYTEWISE

if TYPE_CHECKING:
    from fastload._tables.table import Table

# Three rows: a shard, and the start and the stop of some bytes in it.
Spans = Int64s


class Held:
    """Some spans of a table, in memory. With `keep`, remote ones come by way of the cache."""

    def __init__(self, table: "Table", spans: Spans, context: Context, keep: bool = False) -> None:
        gap = 0 if keep else getattr(table.sources[0], "widest_gap", 4096)
        self.inventory = Inventory(spans, gap)
        shards, starts, stops, _ = placed = self.inventory.spans
        data = (context.recycler or Recycler(0)).allocate((self.inventory.size,), BYTE)
        self.origin = Origin(data)
        if origins := table.origins or table.reach(shards, context.forward):
            threads = (context.threads or 1) if len(data) >= SMALL_JOB else 1
            parts = [*_shared_out(placed, threads)]
            targets: Targets = {None: data}
            for_each(parts, lambda part, _: gather([BYTEWISE], targets, origins, part), len(parts))
            return
        if keep:
            shards, owners = np.unique(shards, return_inverse=True)
            sources = [*map(table.seekable, shards.tolist())]
            owners, *rest = copy_from_segments(sources, owners, starts, stops, data)
            placed = np.array([shards[owners], *rest])
        reads = [*_reads(table, placed, data.data, context)]
        threads = min(len(reads), max((source.in_flight for source, *_ in reads), default=1))
        for_each(reads, lambda read, _: read[0].read_at(*read[1:]), threads)


def _shared_out(placed: Int64s, count: int) -> Iterator[Ranges]:
    """An inventory's spans as up to `count` scans."""
    most = max(1, -(-placed.shape[1] // count))
    for first in range(0, placed.shape[1], most):
        shards, starts, stops, places = placed[:, first : first + most]
        yield Ranges(shards, starts, stops - starts, int(places[0]), 1, True)


def _reads(
    table: "Table", placed: Int64s, data: memoryview, context: Context
) -> Iterator[tuple[Seekable, memoryview, int]]:
    """The reads of spans, each with its place, that can be made at once. Streams are read here."""
    for k, start, stop, at in placed.T.tolist():
        buffer = data[at : at + stop - start]
        if not (context.forward and context.forward.read(table, k, buffer, start)):
            source = table.seekable(k)
            most = max(source.largest_read, len(buffer) * context.whole_reads)
            for done in range(0, len(buffer), most):
                yield source, buffer[done : done + most], start + done


def translated(
    helds: Sequence[Held], ranges: Ranges, route: Route
) -> tuple[list[Origin], Ranges] | None:
    """The same ranges, as they lie in whichever of `helds` has each, if one has each whole."""
    moved = relocated([held.inventory for held in helds], ranges, route)
    return moved and ([held.origin for held in helds], moved)


def hold(
    source: RowSource, rows: Rows, context: Context, keep: bool = False
) -> dict["Table", Held | None]:
    """Fetch the bytes of a source's rows ahead of the reads that will want them.

    A table that can't say where some of its rows lie gets None, and is read as it is asked.
    """
    found: dict[Table, list[Spans]] = {}
    unheld: dict[Table, Held | None] = {}
    asked = [(source, rows)]
    for each, some in asked:
        asked += each.asks(some)
        for table in () if each.parents else each.tables():
            if not len(some) or table.in_memory():
                continue
            if (spans := table.spans(some)) is None:
                unheld[table] = None
            else:
                found.setdefault(table, []).append(spans)
    return unheld | {
        table: Held(table, np.concatenate(several, 1), context, keep)
        for table, several in found.items()
        if table not in unheld
    }


class Forward:
    """Reads ascending ranges of streams, without unpacking them. One thread uses it at a time."""

    def __init__(self) -> None:
        self.tapes: dict[Table, tuple[int, Tape]] = {}

    def read(self, table: "Table", shard: int, buffer: memoryview, offset: int) -> bool:
        """Fill `buffer`, unless that would mean going back or the source can do better itself."""
        source, (current, tape) = table.sources[shard], self.tapes.get(table, (-1, None))
        if isinstance(source, Seekable) or source.unpacked or not table.streams():
            return False
        if tape and (shard, offset) < (current, tape.offset):
            return False
        if not tape or shard > current:
            self._finish(table)
            self.tapes[table] = shard, (tape := Tape(source))
        tape.skip(offset - tape.offset)
        whole = tape.readinto(buffer) == len(buffer)
        # Nothing is handed out of a stream that is already known to be damaged.
        if not whole or (tape.error and not isinstance(tape.error, TruncationError)):
            self._finish(table)
            raise source.error("it has fewer records than it had.")
        return True

    def finish(self) -> None:
        """Read each stream that has been begun to its end, which is where its checksum is."""
        for table in list(self.tapes):
            self._finish(table)

    def _finish(self, table: "Table") -> None:
        if table in self.tapes:
            shard, tape = self.tapes.pop(table)
            tape.skip(max(0, table.end_of(shard) - tape.offset))
            tape.finish()
            if tape.error:
                raise tape.error
            table.check_size(shard, tape.offset)
