"""Tables of variable-length records, where a row's position comes from an index."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastload._engine import cutting, merging
from fastload._engine.descriptions import Decoder, Framed, Frames, Place
from fastload._engine.index import Index, Surveyor, index_of
from fastload._engine.losses import STRICT, Losses
from fastload._engine.recipes import Output
from fastload._engine.settings import Settings
from fastload._engine.sink import Sink
from fastload._engine.streaming import stream_all
from fastload._engine.table import Table
from fastload._engine.threads import Turn, for_each
from fastload._io.tape import CHUNK
from fastload._kernels.gather import Job, run
from fastload._kernels.shards import find_frames
from fastload._values.arrays import BYTE, Int64s, Rows, offsets_of, row_array
from fastload._values.errors import LimitError
from fastload._values.runs import byte_route

# A chunk has at most this many records, and decodes to about this many bytes of dense columns.
MOST_RECORDS = 1 << 15
MOST_DECODED = 8 << 20


class FramedTable(Table):
    decoder: Decoder
    # A record's mean size in the files. `index` sets it.
    _framed_size: int

    def __init__(self, shards: list[Framed], settings: Settings) -> None:
        super().__init__([shard.input for shard in shards], settings)
        self.shards, self.framing, self.most = shards, shards[0].framing, MOST_RECORDS
        self.indexes: list[Index] = []
        self.losses += [Losses(settings.skip) for _ in shards]
        # Whether an index that a survey left behind lists only records that will decode.
        self.surveyed_clean = False
        if shards[0].decoder:
            self.use(shards[0].decoder)

    def use(self, decoder: Decoder) -> None:
        self.decoder, self.columns = decoder, decoder.columns
        # Python's work for a chunk grows with its columns, so a wide table takes larger ones.
        self.chunk = CHUNK * (2 if len(self.columns) > 16 else 1)
        self.most = max(1, min(MOST_RECORDS, MOST_DECODED // max(1, self._dense_size())))

    def _dense_size(self) -> int:
        return sum(column.least_size for column in self.decoder.columns.values())

    def select(self, outputs: Sequence[Output]) -> Self:
        table = super().select(outputs)
        table.use(self.decoder.select([output.field for output in outputs]))
        return table

    def scan(self, checker: Decoder | None = None, surveyor: Surveyor | None = None) -> None:
        """Index every shard: a thread for each, or all threads on the only one."""
        self.make_repeatable()
        found: dict[int, Index] = {}
        threads = self.scan_threads()
        outer, inner = (threads, 1) if len(self.shards) > 1 else (1, threads)

        def work(k: int, _: Turn) -> None:
            found[k] = index_of(self.shards[k], self.settings, self.most, inner, checker, surveyor)

        with self._memory_limited():
            for_each(range(len(self.shards)), work, outer)
        self.indexes = [found[k] for k in range(len(found))]

    def index(self) -> int:
        if self.count is not None:
            return self.count
        if not self.indexes or (self.settings.skip and not self.surveyed_clean):
            self.scan(self.decoder if self.settings.skip else None)
        self.losses[:] = [index.losses for index in self.indexes]
        count = self.set_counts([index.count for index in self.indexes])
        self._offsets = [index.offsets for index in self.indexes]
        total = sum(int(offsets[-1]) for offsets in self._offsets)
        self._framed_size = max(1, total // max(1, count))
        return count

    def record_size(self) -> int:
        # A varint of two bytes is a common token, and decodes to eight.
        widens = any(c.depth and c.dtype.itemsize == 8 for c in self.columns.values())
        return max(self._framed_size * (4 if widens else 1), self._dense_size())

    def streams(self) -> bool:
        return super().streams() and not any(losses.places for losses in self.losses)

    def chunks(self, shard: int) -> Iterator["_Chunk"]:
        # Once the length is fixed, no more records can be left out.
        losses = self.losses[shard] if self.count is None else STRICT
        for chunk, fraction in cutting.cut(
            self.shards[shard], losses, self.most, self.settings.limit, self.chunk
        ):
            yield _Chunk(self, chunk, losses, fraction)

    def merged(self, chunks: Iterator[tuple[Any, float]]) -> Iterator[tuple[Any, float]]:
        # Under "skip" a chunk's losses go to its own file's tally.
        if self.settings.skip:
            yield from chunks
            return
        small = ((chunk.frames, fraction) for chunk, fraction in chunks)
        for frames, fraction in merging.merged(small, self.most, self.chunk):
            yield _Chunk(self, frames, STRICT, 0), fraction

    def read_all(self, sink: Sink) -> None:
        if self.count is not None and not self.streams():
            return self.read(range(self.count), sink)
        sink.budget.require(sum(index.count for index in self.indexes) * sink.new_bytes)
        with self._memory_limited():
            stream_all(self, sink)

    def read(self, rows: Rows, sink: Sink, threads: int | None = None) -> None:
        size = self._framed_size
        step = max(1, min(self.most, self.chunk // size))
        in_order = isinstance(rows, range) and rows.step == 1

        def work(start: int, turn: Turn) -> None:
            chunk = self._fetch(row_array(rows[start : start + step]), in_order)
            _Chunk(self, chunk, STRICT, 0).put(sink, 0, turn)

        threads = threads or self.settings.threads_for(len(rows) * size)
        with self._memory_limited():
            for_each(range(0, len(rows), step), work, threads if len(rows) > step else 1)

    def _fetch(self, rows: Int64s, sequential: bool) -> Frames:
        """Read the rows' records in file order, and return them in the order asked for."""
        local, places, groups = self.split(rows)
        sizes = np.empty_like(local)
        positions, bounds = find_frames(local, groups, self._offsets, sizes), offsets_of(sizes)
        data = np.empty(bounds[-1], BYTE)
        route, jobs = byte_route(data), []
        for k, start, stop in groups:
            some, source = slice(start, stop), self.seekable(k)
            jobs.append(
                Job(route, source, positions[some], sizes[some], bounds[some], 0, 1, sequential)
            )
        run(jobs)

        def place(number: int) -> Place:
            k, record = self.locate(int(rows[number]))
            return Place(self.inputs[k], record, int(self.indexes[k].offsets[record]))

        starts, ends = np.empty((2, len(rows)), np.int64)
        starts[places], ends[places] = bounds[:-1], bounds[1:]
        return Frames(data, starts, ends, np.arange(len(rows)), place)

    @contextmanager
    def _memory_limited(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            problem = "a record needs more memory than this process can have."
            raise self.inputs[0].error(problem, kind=LimitError) from None


@dataclass
class _Chunk:
    table: FramedTable
    frames: Frames
    losses: Losses
    fraction: float

    def __len__(self) -> int:
        return len(self.frames.ids)

    def select(self, rows: Int64s) -> "_Chunk":
        return replace(self, frames=self.frames.select(rows))

    def put(self, sink: Sink, fraction: float, turn: Turn) -> None:
        payloads, damaged = self.table.framing.open(self.frames)
        cells, refused = self.table.decoder.decode(payloads)
        good = cutting.without(payloads, refused)
        if damaged or refused:
            turn = self._reporting(damaged + refused, turn)
        sink.put(len(good.ids), cells, lambda k: good.place(int(good.ids[k])), fraction, turn)
        if self.table.settings.progress:
            self.table.settings.progress(len(self))

    @contextmanager
    def _reporting(self, problems: list[tuple[int, str]], turn: Turn) -> Iterator[None]:
        with turn:
            cutting.report(self.frames, problems, self.losses)
            yield
