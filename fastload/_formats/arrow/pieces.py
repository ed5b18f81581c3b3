"""The rows of many record batches, read from their buffers wherever those lie."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, Self

import numpy as np

from fastload._core.conversion import Output
from fastload._core.options import SMALL_JOB, Budget, Settings
from fastload._core.rows import (
    Context,
    DocumentParts,
    Places,
    Rows,
    Runs,
    StoredRows,
    Targets,
    agreed_lengths,
    listed,
    pieces,
)
from fastload._core.schema import Columns, Name, label
from fastload._core.source import ByteSource, Location
from fastload._formats.arrow.buffers import NULLS_SOURCE, Buffers, Gatherer, plain_route
from fastload._formats.arrow.leaves import classes_of
from fastload._formats.arrow.walk import LeafWalk
from fastload._kernels.executor import for_each
from fastload._kernels.gather import gather
from fastload._kernels.locate import Locator, Ranges
from fastload._kernels.memory import allocate
from fastload._kernels.origin import Origin
from fastload._kernels.route import Route
from fastload._storage.ranges import read_ranges
from fastload._tables.fetch import FetchedSpans, Spans
from fastload._tables.routes import item_route
from fastload._values.arrays import Array, Int64s, offsets_of, raw_bytes
from fastload._values.errors import FormatError
from fastload._values.ragged import concatenated, first_invalid

# A block shuffle goes on in this many places at once.
LANES = 16
# A remote buffer below this size isn't worth a request of its own.
SMALL_BUFFER = 256 << 10
FETCHED_AT_A_TIME = 64 << 20


class RowLocation(Location):
    """A row's fields lie apart, so there is no one offset to report."""

    def error(self, problem: str, kind: type[FormatError] = FormatError) -> FormatError:
        return self.source.error(problem, self.record, None, kind)


class Pieces(StoredRows):
    """Piece k has `counts[k]` rows, and the first of each of `sources` is in `first_pieces`.

    Without sources, the pieces are in memory. `size` is about the bytes of them all.
    """

    # The span of each piece, if the files are remote and most of their bytes are wanted.
    bodies: Spans | None = None
    routes: dict[Name, Route]

    def __init__(
        self,
        buffers: Mapping[str, Buffers],
        counts: Int64s,
        size: int,
        settings: Settings,
        sources: Sequence[ByteSource] = (),
        first_pieces: Sequence[int] = (0,),
    ) -> None:
        self.buffers: dict[Name, Buffers] = dict(buffers.items())
        self.size, self.settings, self.sources = size, settings, sources
        self.columns = {name: each.leaf.column for name, each in self.buffers.items()}
        self.locator = Locator(offsets_of(counts if len(counts) else np.zeros(1, np.int64)))
        self.count = int(self.locator.starts[-1])
        self.file_starts: Int64s = self.locator.starts[[*first_pieces, -1]]
        self.classes = classes_of({name: each.leaf for name, each in buffers.items()})

    def plan(self, outputs: Sequence[Output]) -> Self:
        planned = super().plan(outputs)
        planned.routes = {each.name: item_route(each, each.column.dtype) for each in outputs}
        planned.classes = classes_of({each.name: self.buffers[each.field].leaf for each in outputs})
        return planned

    def record_size(self) -> int:
        return max(1, self.size // max(1, self.index()))

    def edges(self) -> Int64s:
        return self.file_starts

    def group_edges(self) -> Int64s | None:
        is_compressed = any(self.buffers[each.field].inflater for each in self.outputs)
        return self.locator.starts if is_compressed else None

    def location(self, row: int) -> Location:
        file = int(self.file_starts.searchsorted(row, "right")) - 1
        source = self.sources[file] if self.sources else ByteSource()
        return RowLocation(source, row - int(self.file_starts[file]), 0)

    def in_place(self) -> bool:
        return all(self.buffers[each.field].in_place for each in self.outputs)

    def close(self) -> None:
        super().close()
        for buffers in self.buffers.values():
            for source in buffers.sources:
                source.close()

    def refuse_nulls(self) -> None:
        """Raise the error that a read would give, for the first piece that has a field's nulls."""
        starts = self.locator.starts
        for name, buffers in self.buffers.items():
            leaf = buffers.leaf
            if self.settings.fill.of(leaf.name) is not None or not any(buffers.has_nulls):
                continue
            # Nulls after the last list are those of numbers, which may have a value of their own.
            depths = [k for k, node in enumerate(leaf.nodes) if node.is_list]
            stop = max(depths, default=-1) + 1 if leaf.column.dtype.kind in "fmM" else None
            nulls = np.flatnonzero((buffers.table[:stop, NULLS_SOURCE] >= 0).any(axis=0))
            for piece in nulls[:1]:
                rows = range(starts[piece], starts[piece + 1])
                walk = self._walk(name, rows, Context(Budget(self.settings.limit)))
                walk.descend()
                if walk.present is not None:
                    walk.values()

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        if isinstance(rows, Runs) or (isinstance(rows, range) and not _is_run(rows, places)):
            rows, places = listed(rows, places)
        found = self.locator.locate(rows, places, False)

        def read_field(output: Output, _: object = None) -> Any:
            walk = self._walk(output.field, rows, context, found)
            walk.descend()
            if output.column.depth:
                return self._ragged(output, walk, rows, context)
            runs = Ranges(0, 0, found.counts, found.places)
            self._place(output, walk, rows, targets[output.name], runs, len(rows))
            return None

        columns = self._for_each_field(read_field, len(rows), context)
        if context.progress:
            context.progress(len(rows))
        pairs = zip(self.outputs, columns, strict=True)
        return {output.name: column for output, column in pairs if output.column.depth}

    def load(self, out: Targets, context: Context) -> Columns:
        count = self.index()
        if not (count and self._has_small_buffers()):
            return super().load(out, context)
        context.budget.spend(self.new_bytes(count, out))
        targets = allocate(self.schema, count, None, out)
        parts = []
        for rows, place in pieces(range(count), 0, FETCHED_AT_A_TIME // self.record_size() + 1):
            own = replace(context, prefetched=[{self: self.prefetch(rows, context, False)}])
            parts.append(self.read(rows, targets, place, own))
        ragged = {name: concatenated([part[name] for part in parts]) for name in parts[0]}
        return {name: (targets | ragged)[name] for name in self.schema}

    def lengths(self, rows: Rows, context: Context) -> Int64s:
        if any(isinstance(self.settings.fill.of(str(k.field)), bytes) for k in self.outputs):
            return super().lengths(rows, context)
        rows = rows if isinstance(rows, range) and rows.step == 1 else listed(rows, 0)[0]
        lengths = {}
        for output in self.outputs:
            walk = self._walk(output.field, rows, context)
            walk.descend(1)
            lengths[output.name] = np.diff(walk.trail[0])
        return agreed_lengths(self, rows, lengths)

    def read_parts(self, parts: DocumentParts, targets: Targets, context: Context) -> None:
        if any(output.column.is_bytes for output in self.outputs):
            return super().read_parts(parts, targets, context)
        rows, skips, counts, places = parts.without_empty()
        found = self.locator.locate(rows, 0, False)
        offsets = offsets_of(counts)
        for output in self.outputs:
            walk = self._walk(output.field, rows, context, found)
            walk.descend(1)
            walk.trim(skips, counts)
            walk.trail[0] = offsets
            walk.descend()
            runs = Ranges(0, 0, counts, places)
            self._place(output, walk, rows, targets[output.name], runs, int(offsets[-1]))

    def prefetch(self, rows: Rows, context: Context, scattered: bool) -> object | None:
        if not self.sources or (scattered and self.in_place()):
            return None
        found = self.locator.locate(rows, 0, False)
        if not scattered and (bodies := self._whole_bodies(rows, found)):
            return {output.field: [bodies] for output in self.outputs}
        own = Context(Budget(self.settings.limit), context.threads)

        def fetch_field(output: Output, _: object = None) -> tuple[Name, Any]:
            walk = self._walk(output.field, rows, own, found)
            gatherer = walk.gatherer
            gatherer.keeps, gatherer.scattered = True, scattered
            if inflater := gatherer.buffers.inflater:
                if context.cursors and context.cursors.lanes:
                    inflater.keep(LANES)
                elif (np.diff(walk.pieces) < 0).any():
                    gatherer.scattered = True  # Each row would decompress a whole buffer.
            try:
                walk.descend()
                if not walk.is_plain:
                    walk.values()
                elif len(walk.starts):
                    size = output.column.dtype.itemsize
                    gatherer.fetch(Ranges(*walk.where(size), walk.counts, 0), plain_route(size))
            except FormatError:
                pass  # The read that needs the bad record raises it, after the earlier batches.
            return output.field, gatherer.fetched

        return dict(self._for_each_field(fetch_field, len(rows), own))

    def _has_small_buffers(self) -> bool:
        """Whether remote pieces are better fetched whole than a buffer at a time."""
        if self.bodies is None or len(self.outputs) < len(self.buffers):
            return False
        return bool(self.size < SMALL_BUFFER * len(self.buffers) * self.bodies.shape[1])

    def _whole_bodies(self, rows: Rows, found: Ranges) -> FetchedSpans | None:
        if self.bodies is None or not self._has_small_buffers():
            return None
        touched = np.unique(found.shards)
        if 2 * len(rows) < (self.locator.starts[touched + 1] - self.locator.starts[touched]).sum():
            return None
        sources = next(iter(self.buffers.values())).sources
        fetched = FetchedSpans(self.bodies[:, touched], sources[0].widest_gap, None)
        read_ranges(sources, fetched.inventory.spans, fetched.data)
        return fetched

    def _for_each_field(self, work: Callable[..., Any], count: int, context: Context) -> list[Any]:
        size = count * self.record_size()
        if len(self.outputs) == 1 or (size < SMALL_JOB and self.in_flight == 1):
            return [*map(work, self.outputs)]
        if self.in_flight > 1 and not context.prefetched:
            return for_each(self.outputs, work, self.in_flight, waits=True)
        return for_each(self.outputs, work, context.threads or self.settings.threads_for(size))

    def _walk(
        self, field: Name, rows: Rows, context: Context, found: Ranges | None = None
    ) -> LeafWalk:
        found = found or self.locator.locate(rows, 0, False)
        is_run = isinstance(rows, range)
        gatherer = Gatherer(self.buffers[field], self.settings, context, not is_run, is_run)
        for window in context.prefetched:
            gatherer.fetched += (window.get(self) or {}).get(field, ())
        numbers = found.shards
        if isinstance(numbers, int):
            numbers = np.zeros(len(found.positions), np.int64)
        return LeafWalk(
            gatherer, numbers, found.positions, found.counts, partial(self._error, rows)
        )

    def _locate(self, rows: Rows, at: int) -> Location:
        return self.location(int(rows[at] if isinstance(rows, range) else listed(rows, 0)[0][at]))

    def _error(self, rows: Rows, at: int, problem: str) -> FormatError:
        return self._locate(rows, at).error(problem)

    def _ragged(self, output: Output, walk: LeafWalk, rows: Rows, context: Context) -> Any:
        count, shape = walk.item_count(len(rows)), output.column.shape
        size = count * prod(shape) * output.dtype.itemsize
        context.budget.spend(size)
        try:
            if context.recycler:
                values = context.recycler.allocate((count, *shape), output.dtype)
            else:
                values = np.empty((count, *shape), output.dtype)
        except (MemoryError, ValueError) as error:
            raise context.budget.error(size, f"numpy can't make that array ({error})") from None
        if size:
            counts = walk.counts // prod(shape) if shape else walk.counts
            runs = Ranges(0, 0, counts if walk.is_plain else count, 0)
            self._place(output, walk, rows, values, runs, count)
        column = walk.nested(values, output.result.innermost)
        if output.result.is_text and (row := first_invalid(column)) is not None:
            problem = (
                f"{label(output.field)} is not valid UTF-8. If the file isn't damaged, "
                f"convert={{{output.name!r}: bytes}} gives the bytes."
            )
            raise self._error(rows, row, problem)
        return column

    def _place(
        self, output: Output, walk: LeafWalk, rows: Rows, target: Array, runs: Ranges, total: int
    ) -> None:
        """Convert the walk's `total` items, and put them where the counts and places say."""
        route, counts, places = self.routes[output.name], runs.counts, runs.places
        if not (total and route.stride):
            return
        if walk.is_plain:
            ranges = Ranges(*walk.where(output.column.dtype.itemsize), counts, places)
            failures = walk.gatherer.move(route, target, ranges, total)
        else:
            if isinstance(places, int):
                ranges = Ranges(0, 0, total, places)
            else:
                starts = np.arange(total) if isinstance(counts, int) else offsets_of(counts)[:-1]
                ranges = Ranges(0, starts * route.stride, counts, places)
            failures = gather([route], {None: target}, Origin(raw_bytes(walk.values())), ranges)
        if failures:
            place, _, index, value = min(failures, key=lambda failure: failure[2])
            if isinstance(places, int):
                item = place - places
            else:
                item = int((listed(Runs(places, counts), 0)[0] == place).argmax())
            at = walk.row_of(item * prod(output.column.shape))
            raise output.failure(index, value, self._locate(rows, at))


def _is_run(rows: range, places: Places) -> bool:
    return rows.step == 1 and isinstance(places, int)
