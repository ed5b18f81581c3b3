"""Tables of fixed-size records, where a row's position is arithmetic."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil, prod
from typing import Self

import numpy as np

from fastload._engine import extent
from fastload._engine.descriptions import Column, Name, Record, Strided
from fastload._engine.losses import STRICT, Losses
from fastload._engine.parts import GUARD, WIDEST_SPAN, Span, spans_of
from fastload._engine.recipes import Output
from fastload._engine.settings import Settings
from fastload._engine.sink import Sink
from fastload._engine.streaming import stream_all
from fastload._engine.table import Table, require_same
from fastload._engine.tasks import (
    TASK_SIZE,
    Failure,
    Order,
    execute,
    records_in_an_order,
    tasks_of,
)
from fastload._engine.threads import Turn
from fastload._io.inputs import Memory, Seekable
from fastload._io.unpack import unpack
from fastload._values.arrays import Array, Int64s, Rows, native, row_array

# Up to this size, planning a read takes far longer than the read.
TINY = 16 << 10
# Rows of a slice that are no further apart than this are scanned, gaps and all.
WIDEST_STEP = 4096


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
        self._spans: dict[tuple[int, int], list[Span]] = {}
        self._widest_stride = max(shard.record.stride for shard in shards)
        self._record_size = sum([column.least_size for column in self.columns.values()])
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
                    # A record whose length differs explains a wrong size better.
                    extent.survey(shard, STRICT, self.settings)
                shard.count = extent.measure(shard, source.size, STRICT)
            return [shard]
        self.losses.append(losses := Losses(skip=True))
        if not source.repeatable or _needs_seeking(record):
            shard.input = source = unpack(
                source,
                self.settings.cache,
                self.settings.max_bytes,
                damaged=not _needs_seeking(record),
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
        for k, shard in enumerate(self.shards):
            if shard.count is not None:
                continue
            if shard.input.repeatable and not _needs_seeking(shard.record):
                shard.count = extent.survey(shard, STRICT, self.settings)[0][1]
            else:
                shard.count = extent.measure(shard, self.seekable(k).size, STRICT)
        return self.set_counts([shard.count or 0 for shard in self.shards])

    def record_size(self) -> int:
        return self._record_size

    def streams(self) -> bool:
        return (
            super().streams()
            and not any(losses.places for losses in self.losses)
            and not any(_needs_seeking(shard.record) for shard in self.shards)
        )

    def read_all(self, sink: Sink) -> None:
        if self.streams():
            stream_all(self, sink)
        else:
            self.read(range(self.index() if self.count is None else self.count), sink)

    def seekable(self, shard: int, limit: int | None = None) -> Seekable:
        source = self.inputs[shard]
        if isinstance(source, Seekable):
            return source
        # Scattered rows may come from a stream of any size, as the error past the limit promises.
        if _needs_seeking(self.shards[shard].record):
            limit = self.settings.max_bytes
        copy = super().seekable(shard, limit)
        if not self.settings.skip:
            extent.measure(self.shards[shard], copy.size, STRICT)
        return copy

    def chunks(self, shard: int) -> Iterator["_Chunk"]:
        for first, data, fraction in extent.cut(self.shards[shard], STRICT, False):
            rows = range(len(data) // self.shards[shard].record.size)
            yield _Chunk(self, self.shards[shard], Memory(data), first, rows, fraction)

    def read(self, rows: Rows, sink: Sink, threads: int | None = None) -> None:
        first, targets = sink.reserve(len(rows), 1)
        step = rows.step if isinstance(rows, range) else 0
        if abs(step) > 1 and abs(step) * self._widest_stride > WIDEST_STEP:
            step = 0
        read_size = self._record_size * (abs(step) or 1)
        threads = threads or self.settings.threads_for(len(rows) * max(read_size, sink.record_size))
        # Every thread gets as many tasks. Writing converted values is quicker than reading.
        rounds = len(rows) * max(read_size, sink.record_size / 2) / (threads * TASK_SIZE)
        in_a_task = len(rows) / (threads * max(1, ceil(rounds)))

        def fill(rows: Rows, targets: list[Array], scan: bool) -> Failure | None:
            tasks = tasks_of((self._scans if scan else self._gathers)(rows, in_a_task), in_a_task)
            return execute(tasks, targets, sink.has_out, scan, threads, self.settings.progress)

        # Filling from the back finds the last bad value, so a gather then looks for the first.
        if step < 0 and not fill(rows[::-1], [target[::-1] for target in targets], True):
            return
        if failure := fill(rows, targets, step > 0):
            k, row = self.locate(int(rows[failure.row]))
            raise self.error_for(failure, first, self.shards[k], row)

    def error_for(self, failure: Failure, first: int, shard: Strided, row: int) -> Exception:
        """`row` is the failed one of `shard`, and the read began at row `first` of the result."""
        if failure.output == GUARD:
            return extent.wrong_guard(shard, row, failure.value)
        output = self.outputs[failure.output]
        element = failure.element + first * prod(output.column.shape)
        return output.failure(element, failure.value, extent.place_of(shard, row))

    def spans(self, record: Record, step: int = 1) -> list[Span]:
        """The spans for reading every `step`-th record."""
        spans = self._spans.get((id(record), step))
        if spans is None:
            spans = spans_of(record._replace(stride=record.stride * step), self.outputs)
            spans = self._spans.setdefault((id(record), step), spans)
        return spans

    def _scans(self, rows: Rows, in_a_task: float) -> Iterator[Order]:
        assert isinstance(rows, range)
        done = 0
        while done < len(rows):
            k, start = self.locate(rows[done])
            shard, source = self.shards[k], self.seekable(k)
            count = min(len(range(start, shard.count or 0, rows.step)), len(rows) - done)
            spans = self.spans(shard.record, rows.step)
            offset = shard.offset + start * shard.record.stride
            step = records_in_an_order(shard.record, spans, in_a_task)
            for at in range(0, count if spans else 0, step):
                some = min(step, count - at)
                for span in spans:
                    yield Order(source, span, offset, at, some, done + at, some / len(spans))
            done += count

    def _gathers(self, rows: Rows, in_a_task: float) -> Iterator[Order]:
        rows, places, groups = self.split(row_array(rows))
        for k, start, stop in groups:
            shard, source = self.shards[k], self.seekable(k)
            spans = self.spans(shard.record)
            step = records_in_an_order(shard.record, spans, in_a_task)
            for at in range(start, stop, step):
                some = slice(at, min(at + step, stop))
                share = (some.stop - at) / max(1, len(spans))
                for span in spans:
                    yield Order(source, span, shard.offset, rows[some], 1, places[some], share)

    def verbatim(self) -> Array | None:
        shard, field = self.shards[0], self.shards[0].record.fields[0]
        source, record = shard.input, shard.record
        if len(self.shards) > 1 or self.scalar or self.settings.skip or field.name is not None:
            return None
        if record.guard or _needs_seeking(record) or field.dtype != self.columns[None].dtype:
            return None
        if not isinstance(source, Seekable) or source.size > min(TINY, self.settings.limit):
            return None
        array = np.ndarray((shard.count or 0, *field.shape), field.dtype)
        source.origin().readinto(array, shard.offset)
        source.check()
        return array


def _needs_seeking(record: Record) -> bool:
    """A stream is cut into whole records, which mustn't be empty, huge or spread through it."""
    return not 0 < record.size <= WIDEST_SPAN or record.stride != record.size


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
        table, rows = self.table, self.rows
        starts, count = (0, len(rows)) if isinstance(rows, range) else (rows, 1)
        spans = table.spans(self.shard.record)
        task = [Order(self.data, span, 0, starts, count, 0, len(rows)) for span in spans]
        if failure := execute([task], targets, sink.has_out, True, 1, table.settings.progress):
            raise table.error_for(failure, first, self.shard, self.first + int(rows[failure.row]))
