"""Tables of variable-length records, where a row's position comes from an index."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import numpy as np

from fastload._core.conversion import Output
from fastload._core.damage import STRICT, Losses
from fastload._core.options import Budget, Settings
from fastload._core.rows import Context, Places, Rows, Targets, listed, pieces
from fastload._core.schema import Columns, Name
from fastload._core.source import ByteSource, Location
from fastload._kernels.builder import Builder
from fastload._kernels.executor import ANY_TIME, Turn, for_each
from fastload._kernels.gather import collect
from fastload._kernels.locate import Locator
from fastload._kernels.route import Route
from fastload._kernels.spans import spans_of
from fastload._storage.tape import CHUNK
from fastload._tables import cutting
from fastload._tables.fetch import Spans, find_in
from fastload._tables.routes import item_route
from fastload._tables.scan import Scan, Surveyor, scans_of
from fastload._tables.shards import Decoder, FramedShard, Frames, Problems
from fastload._tables.stream import StreamingTable
from fastload._tables.unindexed import Chunks, RecordCursor
from fastload._values.arrays import Int64s
from fastload._values.errors import LimitError
from fastload._values.ragged import Ragged, Strings, Text
from fastload._values.runs import BYTEWISE

# A chunk has at most this many records, and decodes to about this many bytes of dense columns.
MOST_RECORDS = 1 << 15
MOST_DECODED = 8 << 20
# Setting up a column for a chunk takes as long as filling this many of its bytes.
COLUMN_SET_UP = 4 << 10


class FramedTable(StreamingTable):
    """`describe(k)` gives shard k. It is called only as the shard is reached, so that a small file
    can be read with the same call that tells its format.
    """

    decoder: Decoder
    # A record's mean size in the files. `index` sets it.
    mean_size: int
    # For each output, what `Builder.put` needs.
    moves: list[tuple[Name, Route, bool]]

    def __init__(
        self, sources: list[ByteSource], describe: Callable[[int], FramedShard], settings: Settings
    ) -> None:
        super().__init__(sources, settings)
        self._describe = describe
        self._shards: dict[int, FramedShard] = {}
        first = self.shard(0)
        self.framing = first.framing
        # The records in a chunk.
        self.most = MOST_RECORDS
        self.scans: list[Scan] = []
        if settings.damage.skips:
            self.losses = [Losses(settings.damage) for _ in sources]
        # Whether the scans that a survey left behind list only records that will decode.
        self.surveyed_clean = False
        if first.decoder:
            self.use(first.decoder)

    def shard(self, k: int) -> FramedShard:
        if k not in self._shards:
            self._shards[k] = self._describe(k)
            self.sources[k] = self._shards[k].source
        return self._shards[k]

    def use(self, decoder: Decoder) -> None:
        self.decoder, self.columns = decoder, decoder.columns
        # The set-up for a chunk grows with its columns, so a wide table takes larger ones.
        self.chunk = CHUNK * (2 if len(self.columns) > 16 else 1)
        decoded = max(MOST_DECODED, COLUMN_SET_UP * len(self.columns))
        self.most = max(1, min(MOST_RECORDS, decoded // max(1, self._dense_size())))

    def _dense_size(self) -> int:
        return sum([column.least_size for column in self.columns.values()])

    def plan(self, outputs: Sequence[Output]) -> Self:
        table = super().plan(outputs)
        table.use(self.decoder.select([output.field for output in outputs]))
        table.moves = []
        routes: dict[object, Route] = {}
        for output in outputs:
            stored = table.decoder.stored[output.field]
            copies = output.copies(stored)
            # Columns of one type that are only copied can share a route.
            key = output.column if copies else output
            if key not in routes:
                routes[key] = item_route(output, stored)
            table.moves.append((output.name, routes[key], copies))
        return table

    def scan(self, checker: Decoder | None = None, surveyor: Surveyor | None = None) -> None:
        self.make_repeatable()
        threads = self.scan_threads()
        with self._memory_limited():
            self.scans = scans_of(
                self.sources, self.shard, self.settings, self.most, threads, checker, surveyor
            )

    def index(self) -> int:
        if self.count is None:
            if not self.scans or (self.settings.damage.skips and not self.surveyed_clean):
                self.scan(self.decoder if self.settings.damage.skips else None)
            self.losses[:] = [scan.losses for scan in self.scans]
            offsets = [scan.offsets for scan in self.scans]
            counts = [scan.count for scan in self.scans]
            self.mean_size = max(1, sum(int(each[-1]) for each in offsets) // max(1, sum(counts)))
            starts = self.starts_of(counts)
            if not self.settings.damage.verifies:
                self.records = Locator(starts, tables=offsets)
            # This comes last, since other threads take it to mean that the index is whole.
            self.count = int(starts[-1])
        return super().index()

    def can_defer_index(self) -> bool:
        # Under "skip", `open` has to say what was left out.
        return self.in_flight > 1 and not self.scans and not self.settings.damage.skips

    def count_through(self, rows: range, context: Context) -> int:
        def cut(k: int) -> Iterator[Frames]:
            return (frames for (parts, _), _, _ in self.chunks(range(k, k + 1)) for frames in parts)

        def cursor() -> RecordCursor:
            return RecordCursor(cut, len(self.sources), max(1, self.scan_threads() // 2))

        assert context.cursors
        return context.cursors.of(self, cursor).count_through(rows)

    def prefetch(self, rows: Rows, context: Context, scattered: bool) -> object | None:
        cursor = context.cursors and context.cursors.cursors.get(self)
        if isinstance(cursor, RecordCursor) and isinstance(rows, range):
            return cursor.holding(rows)
        return super().prefetch(rows, context, scattered)

    def record_size(self) -> int:
        self.index()
        # A varint of two bytes is a common token, and decodes to eight.
        widens = any(c.depth and c.dtype.itemsize == 8 for c in self.columns.values())
        return max(self.mean_size * (4 if widens else 1), self._dense_size())

    def location(self, row: int) -> Location:
        k, record = self.shard_of(row)
        return Location(self.sources[k], record, int(self.scans[k].offsets[record]))

    def key_of(self, row: int) -> str | None:
        if not (key_of := getattr(self.decoder, "key_of", None)):
            return None
        frames = self._frames(np.array([row]), False, Context(Budget(self.settings.limit)))
        payloads = self.framing.open(frames)[0]
        return key_of(payloads, 0) if len(payloads.ids) else None

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        builder = Builder(self.schema, targets, context.budget, len(rows), context.recycler)
        in_order = isinstance(rows, range) and rows.step == 1

        def work(piece: tuple[Rows, Places], turn: Turn) -> None:
            some, there = piece if type(piece[0]) is np.ndarray else listed(*piece)
            self._decode(self._frames(some, in_order, context), STRICT, builder, there, 0, turn)
            if context.progress:
                context.progress(len(some))

        try:
            if context.prefetched and isinstance(chunks := context.prefetched[0].get(self), Chunks):
                assert isinstance(rows, range)
                self._decode(chunks.frames(rows), STRICT, builder, places, 0, ANY_TIME)
            elif len(rows):
                most = max(1, min(self.most, self.chunk // self.mean_size))
                # A batch is decoded whole, so that its ragged columns are allocated at their final
                # size. The allocator can then reuse the last batch's pages.
                is_batch = context.threads == 1 and len(rows) <= min(self.most, 4 * most)
                if is_batch or len(rows) <= most:
                    work((rows, places), ANY_TIME)
                else:
                    threads = self.threads_for(len(rows) * self.mean_size, context)
                    for_each(pieces(rows, places, most), work, threads)
        except MemoryError:
            raise self._too_large() from None
        return builder.finish(Ragged, Strings, Text)

    def _frames(self, rows: Any, in_order: bool, context: Context) -> Frames:
        """Locate and fetch."""
        ranges = self.records.locate(rows, 0, True)
        ranges.scans = in_order
        windows = [each[self] for each in context.prefetched if each.get(self)] if in_order else []
        if len(windows) == 1 and (found := find_in(windows, ranges, BYTEWISE)):
            # Consecutive records that have been fetched are decoded where they lie.
            positions = found[1].positions
            starts = positions - positions[0]
            ends = starts + found[1].counts
            data = windows[0].data[positions[0] : positions[0] + ends[-1]]
        else:
            data, starts, ends = collect(BYTEWISE, *self.fetch(ranges, BYTEWISE, context))
        return Frames(data, starts, ends, np.arange(len(rows)), partial(self._location_of, rows))

    def _location_of(self, rows: Int64s, number: int) -> Location:
        return self.location(int(rows[number]))

    def _decode(
        self,
        frames: Frames,
        losses: Losses,
        builder: Builder,
        places: Places | None,
        fraction: float,
        turn: Turn,
    ) -> None:
        payloads, damaged = self.framing.open(frames)
        cells, refused = self.decoder.decode(payloads)
        order: Any = turn
        if damaged or refused:
            payloads = cutting.without(payloads, refused)
            order = _reporting(frames, damaged + refused, losses, turn)
        if failure := builder.put(self.moves, cells, len(payloads.ids), places, fraction, order):
            record, k, index, value = failure
            raise self.outputs[k].failure(
                index, value, payloads.location(int(payloads.ids[record]))
            )

    def spans(self, rows: Rows) -> Spans:
        in_runs = not isinstance(rows, range) or rows.step == 1
        ranges = self.records.locate(rows if in_runs else listed(rows, 0)[0], 0, False)
        return spans_of(ranges, BYTEWISE)

    def end_of(self, shard: int) -> int:
        return int(self.scans[shard].offsets[-1])

    def must_stream(self) -> bool:
        return self.count is None or self.streams()

    def stream(self, builder: Builder, context: Context) -> None:
        builder.budget.require(self.new_bytes(sum(s.count for s in self.scans), builder.targets))
        # Compressed files are shared out among the threads, so they have to be known ahead.
        if self.streams():
            for_each(range(len(self.sources)), lambda k, _: self.shard(k), self.scan_threads())
        with self._memory_limited():
            super().stream(builder, context)
        if self.count is None:
            for k, losses in enumerate(self.losses):
                cutting.add_lines(self.shard(k), losses)

    def chunks(self, shards: range) -> Iterator[tuple[Any, int, float]]:
        """A chunk goes on through small files until it is full, since its set-up is the same."""
        # Once the length is fixed, no more records can be left out.
        skips = self.settings.damage.skips and self.count is None
        limit = self.settings.limit
        parts: list[Frames] = []
        records = size = 0
        for k in shards:
            losses = self.losses[k] if skips else STRICT
            try:
                for frames, fraction in cutting.cut(
                    self.shard(k), losses, self.most, limit, self.chunk
                ):
                    parts.append(frames)
                    records += len(frames.ids)
                    size += len(frames.data)
                    # Losses are tallied by file, and a stream's frames keep a whole buffer alive.
                    whole_file = self.sources[k].content is not None and not skips
                    if not whole_file or 2 * size > self.chunk or 2 * records > self.most:
                        yield (parts, losses), k, fraction
                        parts = []
                        records = size = 0
            except Exception:
                # A fault in the records before this one must be reported first.
                yield (parts, losses), k, 0
                raise
        yield (parts, STRICT), shards[-1], 1

    def put(self, chunk: Any, builder: Builder, fraction: float, turn: Turn) -> int:
        parts, losses = chunk
        if not parts:
            return 0
        frames = cutting.joined(parts)
        self._decode(frames, losses, builder, None, fraction, turn)
        return len(frames.ids)

    def make_repeatable(self) -> None:
        for k, each in enumerate(self.sources):
            if not each.repeatable:
                self.shard(k)
        super().make_repeatable()

    @contextmanager
    def _memory_limited(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise self._too_large() from None

    def _too_large(self) -> Exception:
        problem = "a record needs more memory than this process can have."
        return self.sources[0].error(problem, kind=LimitError)


@contextmanager
def _reporting(frames: Frames, problems: Problems, losses: Losses, turn: Turn) -> Iterator[None]:
    """A turn that starts by reporting a chunk's bad records."""
    with turn:
        cutting.report(frames, problems, losses)
        yield
