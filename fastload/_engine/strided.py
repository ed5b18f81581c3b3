"""Tables of fixed-size records, where a row's position is arithmetic."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil, prod
from typing import NamedTuple, Self

from fastload._engine import extent
from fastload._engine.descriptions import Column, Name, Record, Strided
from fastload._engine.losses import STRICT, Losses
from fastload._engine.parts import GUARD, WIDEST_SPAN, Span, spans_of
from fastload._engine.recipes import Output
from fastload._engine.settings import Settings
from fastload._engine.sink import Sink, run
from fastload._engine.table import Table, require_same
from fastload._engine.threads import Turn, for_each
from fastload._io.inputs import Memory, Seekable
from fastload._io.unpack import unpack
from fastload._kernels.gather import Job
from fastload._kernels.route import Route
from fastload._values.arrays import Array, Int64s, Rows, native, row_array

# The bytes that a thread fills between visits to Python: several huge pages, so that threads seldom
# fault on the same one, and yet only milliseconds, so that Ctrl-C works.
TASK_SIZE = 16 << 20
# Each job in a task holds its file open.
JOBS_IN_A_TASK = 8


class Order(NamedTuple):
    """A kernel job that doesn't have its file open yet."""

    source: Seekable
    span: Span
    positions: int | Int64s
    counts: int
    rows: int | Int64s
    shift: int
    records: float  # its share of those that it touches, which other spans touch too


def columns_of(record: Record) -> dict[Name, Column]:
    return {field.name: Column(native(field.dtype), field.shape) for field in record.fields}


class StridedTable(Table):
    def __init__(self, shards: list[Strided], settings: Settings) -> None:
        super().__init__([shard.input for shard in shards], settings)
        self.columns = columns_of(shards[0].record)
        self.shards: list[Strided] = []
        self.scalar = len(shards) == 1 and shards[0].scalar
        for shard in shards:
            if shard.record is not shards[0].record:
                require_same(self.columns, shards[0].input, columns_of(shard.record), shard.input)
            self.shards += self._measured(shard)
        self._adopt(self.shards)

    def _adopt(self, shards: list[Strided]) -> None:
        self.shards, self.inputs = shards, [shard.input for shard in shards]
        self._spans: dict[int, list[Span]] = {}
        counts = [shard.count for shard in shards if shard.count is not None]
        if len(counts) == len(shards):
            self.set_counts(counts)

    def with_shards(self, shards: list[Strided]) -> Self:
        table = self.select(())
        table.columns = columns_of(shards[0].record)
        table._adopt(shards)
        return table

    def _measured(self, shard: Strided) -> list[Strided]:
        """Check a shard's size if it is known. Under "skip", return its runs of good records."""
        source, record, verifying = shard.input, shard.record, self.settings.verifying
        if not self.settings.skip:
            if source.size is not None:
                if record.guard and not extent.fits(shard, source.size):
                    extent.survey(
                        shard, STRICT, self.settings
                    )  # A differing length explains a wrong size.
                shard.count = extent.measure(shard, source.size, STRICT)
            return [shard]
        self.losses.append(losses := Losses(skip=True))
        if not source.repeatable or _needs_seeking(record):
            shard.input = source = unpack(
                source, self.settings.cache, damaged=not _needs_seeking(record)
            )
        if isinstance(source, Seekable) and not (record.guard or source.failure or verifying):
            runs = [(0, extent.measure(shard, source.size, losses))]
        else:
            runs = extent.survey(shard, losses, self.settings)
        return [extent.part_of(shard, *run) for run in runs]

    def select(self, outputs: Sequence[Output]) -> Self:
        table = super().select(outputs)
        table._spans = {}
        return table

    def index(self) -> int:
        if self.count is None:
            for k, shard in enumerate(self.shards):
                if shard.count is None and shard.input.repeatable:
                    shard.count = extent.survey(shard, STRICT, self.settings)[0][1]
                elif shard.count is None:
                    shard.count = extent.measure(shard, self.seekable(k).size, STRICT)
        return self.set_counts([shard.count or 0 for shard in self.shards])

    def record_size(self) -> int:
        return sum(c.dtype.itemsize * prod(c.shape) for c in self.columns.values())

    def streams(self) -> bool:
        return (
            super().streams()
            and not any(losses.places for losses in self.losses)
            and not any(_needs_seeking(shard.record) for shard in self.shards)
        )

    def read_all(self, sink: Sink) -> None:
        if self.streams():
            super().read_all(sink)
        else:
            self.read(range(self.index() if self.count is None else self.count), sink)

    def seekable(self, shard: int, *, damaged: bool = False) -> Seekable:
        source = self.inputs[shard]
        if isinstance(source, Seekable):
            return source
        fresh = source.unpacked is None
        source = super().seekable(shard, damaged=self.settings.skip)
        if fresh and not self.settings.skip:
            try:
                extent.measure(self.shards[shard], source.size, STRICT)
            except ValueError:
                self.inputs[shard].unpacked = None
                raise
        return source

    def chunks(self, shard: int) -> Iterator["_Chunk"]:
        for first, data, fraction in extent.cut(self.shards[shard], STRICT, False):
            rows = range(len(data) // self.shards[shard].record.size)
            yield _Chunk(self, self.shards[shard], Memory(data), first, rows, fraction)

    def read(self, rows: Rows, sink: Sink, threads: int | None = None) -> None:
        first, targets = sink.reserve(len(rows), 1)
        size = max(sum(target.nbytes for target in targets), len(rows) * self.record_size())
        threads = threads or self.settings.threads_for(size)
        # The records in a task. Small jobs are cut finer, so that every thread gets a share.
        most = len(rows) / max(threads, size / TASK_SIZE)
        in_order = isinstance(rows, range) and rows.step == 1
        orders = (self._scans if in_order else self._gathers)(rows, most)

        def locate(row: int) -> tuple[Strided, int]:
            shard = int(self.starts.searchsorted(rows[row], "right")) - 1
            return self.shards[shard], int(rows[row] - self.starts[shard])

        self.execute(_tasks(orders, most), targets, first, locate, in_order, threads)

    def spans(self, record: Record) -> list[Span]:
        spans = self._spans.get(id(record))
        if spans is None:
            spans = self._spans[id(record)] = spans_of(record, self.outputs)
        return spans

    def _scans(self, rows: Rows, most: float) -> Iterator[Order]:
        row, done = (int(rows[0]) if len(rows) else 0), 0
        k = int(self.starts.searchsorted(row, "right")) - 1 if row else 0
        while done < len(rows):
            shard = self.shards[k]
            start = row + done - int(self.starts[k]) if not done else 0
            count = min((shard.count or 0) - start, len(rows) - done)
            source, spans, stride = self.seekable(k), self.spans(shard.record), shard.record.stride
            step = _rows_in_an_order(shard.record, count, most)
            for at in range(0, count if spans else 0, step):
                some = min(step, count - at)
                position = (start + at) * stride
                for span in spans:
                    yield Order(
                        source, span, position, some, done + at, shard.offset, some / len(spans)
                    )
            done, k = done + count, k + 1

    def _gathers(self, rows: Rows, most: float) -> Iterator[Order]:
        rows, places = row_array(rows), None
        if len(self.shards) > 1 or not isinstance(self.inputs[0], Memory):
            # In file order, neighbours share a read and a cold disk seeks less.
            places = rows.argsort()
            rows = rows[places]
        for k, where in self.by_shard(rows):
            shard, source = self.shards[k], self.seekable(k)
            spans, stride = self.spans(shard.record), shard.record.stride
            shift = shard.offset - int(self.starts[k]) * stride
            step = _rows_in_an_order(shard.record, len(rows), most)
            for at in range(where.start, where.stop, step):
                some = slice(at, min(at + step, where.stop))
                positions, targets = rows[some] * stride, at if places is None else places[some]
                for span in spans:
                    yield Order(
                        source, span, positions, 1, targets, shift, len(positions) / len(spans)
                    )

    def execute(
        self,
        tasks: Iterable[list[Order]],
        targets: list[Array],
        first: int,
        locate: Callable[[int], tuple[Strided, int]],
        sequential: bool = True,
        threads: int = 1,
    ) -> None:
        """Fill `targets`, which start at row `first` of the result. Raise the earliest failure."""
        routes: dict[int, Route] = {}
        failures: list[tuple[int, int, int, float]] = []

        def work(orders: list[Order], _: Turn) -> None:
            jobs = []
            for source, span, positions, counts, rows, shift, _share in orders:
                route = routes.get(id(span)) or routes.setdefault(id(span), span.route(targets))
                jobs.append(Job(route, source.origin(sequential), positions, counts, rows, shift))
            held = run(jobs)
            for source in {order.source for order in orders}:
                source.check()
            if self.settings.progress:
                self.settings.progress(sum(order.records for order in orders))
            for order, job in () if held else zip(orders, jobs, strict=True):
                for leg, index, value in job.failures():
                    part, output, _path = order.span.pieces[leg]
                    failures.append((index // prod(part.whole), output, index, value))

        for_each(tasks, work, threads)
        if failures:
            row, number, index, value = min(failures)
            if number == GUARD:
                raise extent.wrong_guard(*locate(row), value)
            output = self.outputs[number]
            index += first * prod(output.column.shape)
            raise output.failure(index, value, extent.place_of(*locate(row)))


def _needs_seeking(record: Record) -> bool:
    """A stream is cut into whole records, which mustn't be huge or spread through the file."""
    return record.size > WIDEST_SPAN or record.stride != record.size


def _rows_in_an_order(record: Record, count: int, most: float) -> int:
    # In Fortran order a span reaches over every row, so reading it for only some would be waste.
    return max(1, count if record.stride < record.size else ceil(most))


def _tasks(orders: Iterator[Order], most: float) -> Iterator[list[Order]]:
    task: list[Order] = []
    records = 0.0
    for order in orders:
        if task and (records + order.records > most * 1.001 or len(task) == JOBS_IN_A_TASK):
            yield task
            task, records = [], 0
        task.append(order)
        records += order.records
    if task:
        yield task


@dataclass
class _Chunk:
    table: StridedTable
    shard: Strided
    data: Memory
    first: int  # the shard's row that `data` starts with
    rows: Rows  # of `data`
    fraction: float

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, rows: Int64s) -> "_Chunk":
        return replace(self, rows=rows)

    def put(self, sink: Sink, fraction: float, turn: Turn) -> None:
        with turn:
            first, targets = sink.reserve(len(self), fraction)
        table, record, rows = self.table, self.shard.record, self.rows
        positions, counts = (0, len(rows)) if isinstance(rows, range) else (rows * record.stride, 1)
        orders = [
            Order(self.data, span, positions, counts, 0, 0, len(rows))
            for span in table.spans(record)
        ]
        table.execute([orders], targets, first, lambda k: (self.shard, self.first + int(rows[k])))
