"""Tables of fixed-size records, where a row's position is arithmetic."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from math import ceil, prod
from typing import Any, Self

import numpy as np

from fastload._core.conversion import Output
from fastload._core.damage import STRICT, DamagePolicy, Losses
from fastload._core.options import SMALL_JOB, Settings
from fastload._core.rows import Context, Places, Rows, Targets, pieces, row_at
from fastload._core.schema import Column, Columns, Schema
from fastload._core.source import Location, Seekable
from fastload._kernels.builder import Builder
from fastload._kernels.executor import Turn, for_each
from fastload._kernels.gather import gather
from fastload._kernels.locate import Locator, Ranges
from fastload._kernels.origin import Origin
from fastload._kernels.route import Route
from fastload._kernels.spans import spans_of
from fastload._storage.unpack import unpack
from fastload._tables import measuring
from fastload._tables.fetch import Spans
from fastload._tables.routes import WIDEST_ROUTE, routes_of
from fastload._tables.shards import FixedShard, Record
from fastload._tables.stream import StreamingTable
from fastload._values.arrays import native, row_array
from fastload._values.runs import Part

# The bytes that a thread reads between visits to Python: many huge pages, so that threads seldom
# fault on the same one, and yet a fraction of a second even from disk, so that Ctrl-C works.
TASK_SIZE = 32 << 20
# A task has no more scattered rows than this, which bounds the memory for their numbers.
MOST_SCATTERED = 1 << 17
# Finding a scattered row takes about as long as copying this many bytes.
SCATTERED_COST = 256
# Rows of a slice that are no further apart than this are scanned, gaps and all.
WIDEST_STEP = 4096
# Fortran order is read a column at a time. This many rows stay in the cache between columns.
ROWS_ACROSS_COLUMNS = 1 << 14
# Rows in Fortran order are held with the gaps between their columns, up to this size.
MOST_HELD = 128 << 20

Task = tuple[Rows, Places, Sequence[Route]]
# A value that failed its check: the row of the result, the part, the flat index and the value.
Failure = tuple[int, Part, int, float]


def columns_of(record: Record) -> Schema:
    return {field.name: Column(native(field.dtype), field.shape) for field in record.fields}


class FixedTable(StreamingTable):
    """Its shards all have one `Record`."""

    routes: list[Route]
    # The work on one record, as a number of bytes.
    weight: int

    def __init__(self, shards: list[FixedShard], settings: Settings, alone: bool = True) -> None:
        super().__init__([], settings)
        self.record = shards[0].record
        self.columns = columns_of(self.record)
        self.scalar = alone and shards[0].scalar
        # A stream is cut into whole records, which mustn't be empty, huge or spread through it.
        size = self.record.size
        self.needs_seeking = not 0 < size <= WIDEST_ROUTE or self.record.stride != size
        self.shards = [part for shard in shards for part in self._measured(shard)]
        self.sources = [shard.source for shard in self.shards]
        if None not in [shard.count for shard in self.shards]:
            self.index()

    def _measured(self, shard: FixedShard) -> list[FixedShard]:
        """Check a shard's size if it is known. Under "skip", return its runs of good records."""
        source, guard, settings = shard.source, shard.record.guard, self.settings
        if not settings.damage.skips:
            if source.size is not None:
                if guard and not measuring.fits(shard, source.size):
                    # A record whose length differs explains a wrong size better.
                    measuring.survey(shard, STRICT, settings)
                shard.count = measuring.measure(shard, source.size, STRICT)
            return [shard]
        self.losses.append(losses := Losses(DamagePolicy.SKIP))
        if not source.repeatable or self.needs_seeking:
            source = unpack(
                source, settings.cache, settings.max_bytes, damaged=not self.needs_seeking
            )
            shard.source = source
        if isinstance(source, Seekable) and not (
            guard or source.failure or settings.damage.verifies
        ):
            runs = [(0, measuring.measure(shard, source.size, losses))]
        else:
            runs = measuring.survey(shard, losses, settings)
        return [measuring.part_of(shard, *run) for run in runs]

    def plan(self, outputs: Sequence[Output]) -> Self:
        table = super().plan(outputs)
        # A damaged header can claim records of any size, so long as there are none.
        table.routes = routes_of(self.record, outputs) if self.record.size < 1 << 62 else []
        # Writing converted values is quicker than reading.
        table.least_size = table.new_bytes(1, {})
        table.weight = max(1, self.record.size, table.least_size // 2)
        return table

    def index(self) -> int:
        if self.count is not None:
            return self.count
        if uncounted := [k for k, shard in enumerate(self.shards) if shard.count is None]:
            for_each(uncounted, self._count_stream, self.scan_threads())
        starts = self.starts_of([shard.count or 0 for shard in self.shards])
        offsets = np.array([shard.offset for shard in self.shards], np.int64)
        self.records = Locator(starts, offsets, min(self.record.stride, 1 << 62))
        self.count = int(starts[-1])
        return self.count

    def _count_stream(self, k: int, _: Turn) -> None:
        shard = self.shards[k]
        if shard.source.repeatable and not self.needs_seeking:
            shard.count = measuring.survey(shard, STRICT, self.settings)[0][1]
        else:
            shard.count = measuring.measure(shard, self.seekable(k).size, STRICT)

    def record_size(self) -> int:
        return sum([column.least_size for column in self.columns.values()])

    def location(self, row: int) -> Location:
        k, record = self.shard_of(row)
        return measuring.location_of(self.shards[k], record)

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        weight = self.weight
        if type(rows) is range:
            apart = abs(rows.step)
            is_dense = apart == 1 or apart * self.record.stride <= WIDEST_STEP
            if is_dense and isinstance(places, int):
                weight *= apart
            else:
                rows = row_array(rows)
        if type(rows) is np.ndarray:
            weight = max(weight, SCATTERED_COST)
        size = len(rows) * weight
        if not (size and self.routes):
            return {}
        if size < SMALL_JOB:
            failed = self._move(targets, context, (rows, places, self.routes))
        else:
            threads = self.threads_for(size, context)
            tasks = self._tasks(rows, places, size, threads)
            failed = [*chain(*for_each(tasks, partial(self._move, targets, context), threads))]
        if failed:
            failure, (rows, places, _) = min(failed, key=lambda each: self._rank(each[0]))
            k, row = self.shard_of(row_at(rows, places, failure[0]))
            raise self._error(failure, 0, self.shards[k], row)
        return {}

    def _move(
        self, targets: Targets, context: Context, task: Task, _: object = None
    ) -> list[tuple[Failure, Task]]:
        """Locate, fetch, convert and place."""
        rows, places, routes = task
        origins = self.origins if self.origins or self.in_place() else None
        # Order matters to a disk and to neighbours that could share a read, but not to memory.
        at_hand = (
            origins
            and len(origins) == 1
            and type(rows) is not range
            and origins[0].map_for_gather(rows, routes[0].extent)
        )
        ranges = self.records.locate(rows, places, not at_hand)
        failed = []
        for route in routes:
            origins, fetched = self.fetch(ranges, route, context)
            for failure in gather([route], targets, origins, fetched, context.used):
                failed.append((failure, task))
        if context.progress:
            context.progress(len(rows) * len(routes) / len(self.routes))
        return failed

    def _tasks(self, rows: Rows, places: Places, size: int, threads: int) -> Iterator[Task]:
        """Every thread gets as many tasks: some rows each, and some of a huge record's routes."""
        routes = self.routes
        task_count = threads * ceil(size / (threads * TASK_SIZE))
        most = ceil(len(rows) / task_count)
        if len(routes) > 1 and self.record.stride < self.record.size:
            # In Fortran order each route is read again for each task, so the rows must outweigh it.
            most = max(ROWS_ACROSS_COLUMNS, 4 * routes[0].extent // max(1, self.record.stride))
        if isinstance(rows, np.ndarray):
            most = min(most, MOST_SCATTERED)
        tasks_per_piece = ceil(task_count / ceil(len(rows) / most))
        step = ceil(len(routes) / tasks_per_piece)
        for some, there in pieces(rows, places, most):
            for first in range(0, len(routes), step):
                yield some, there, routes[first : first + step]

    def _rank(self, failure: Failure) -> tuple[int, int, int]:
        """A wrong guard comes before the values of its record, since it explains them."""
        row, part, index, _ = failure
        return row, list(self.schema).index(part.name) if part.kept else -1, index

    def _error(self, failure: Failure, first: int, shard: FixedShard, row: int) -> Exception:
        """`row` is the failed one of `shard`, and the read began at row `first` of the result."""
        _, part, index, value = failure
        if not part.kept:
            return measuring.wrong_guard(shard, row, value)
        output = self.outputs[list(self.schema).index(part.name)]
        return output.failure(
            index + first * prod(part.whole), value, measuring.location_of(shard, row)
        )

    def spans(self, rows: Rows) -> Spans | None:
        if not self.routes:
            return None
        ranges = self.records.locate(rows, 0, False)
        _, starts, stops = spans = np.concatenate([spans_of(ranges, r) for r in self.routes], 1)
        spread = self.record.stride < self.record.size
        return None if spread and (stops - starts).sum() > MOST_HELD else spans

    def seekable(self, shard: int, limit: int | None = None) -> Seekable:
        source = self.sources[shard]
        if isinstance(source, Seekable):
            return source
        # Scattered rows may come from a stream of any size, as the error past the limit promises.
        copy = super().seekable(shard, self.settings.max_bytes if self.needs_seeking else limit)
        self.check_size(shard, copy.size)
        return copy

    def end_of(self, shard: int) -> int:
        return self.shards[shard].offset + (self.shards[shard].count or 0) * self.record.size

    def check_size(self, shard: int, size: int) -> None:
        if not self.settings.damage.skips:
            measuring.measure(self.shards[shard], size, STRICT)

    def streams(self) -> bool:
        return not self.needs_seeking and super().streams()

    def stream(self, builder: Builder, context: Context) -> None:
        if self.streams():
            return super().stream(builder, context)
        self.read(range(self.index()), builder.reserve(self.index(), 0), 0, context)

    def chunks(self, shards: range) -> Iterator[tuple[Any, int, float]]:
        for k in shards:
            for first, data, fraction in measuring.cut(self.shards[k], STRICT, False):
                yield (self.shards[k], first, data), k, fraction

    def put(self, chunk: Any, builder: Builder, fraction: float, turn: Turn) -> int:
        shard, first, data = chunk
        count = len(data) // self.record.size
        with turn:
            before = builder.count
            targets = builder.reserve(count, fraction)
        if failures := gather(self.routes, targets, Origin(data), Ranges(0, 0, count, 0)):
            failure = min(failures, key=self._rank)
            raise self._error(failure, before, shard, first + failure[0])
        return count
