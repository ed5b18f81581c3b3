"""`ParquetRows`, the row source over Parquet files. A read gets its rows in one of three ways.

- An epoch in order or in blocks has had them decoded ahead, into a `DecodedRows`.
- A read that stands alone, such as `load`, decodes the row groups that it touches.
- Random reads use the cache. They begin to once the second way has wasted enough work.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from fastload._core.conversion import Output
from fastload._core.machine import available_cpus
from fastload._core.options import READS_AT_ONCE, Settings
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
    row_at,
)
from fastload._core.schema import Columns, label
from fastload._core.source import Location
from fastload._formats.arrow.leaves import classes_of
from fastload._formats.parquet.cached import Cached
from fastload._formats.parquet.decoding import PIECE_SIZE
from fastload._formats.parquet.in_place import LENGTH
from fastload._formats.parquet.layout import Failure, ReadPlan
from fastload._formats.parquet.pieces import LaidOutRows
from fastload._formats.parquet.shards import Shard
from fastload._formats.parquet.streaming import Add, GroupCursors, Groups
from fastload._formats.parquet.window import DecodedRows, SortedRuns, WindowBuilder
from fastload._kernels.memory import Recycler
from fastload._values.arrays import Int64s
from fastload._values.ragged import first_invalid

# An epoch in order begins at most so many row groups early.
MOST_AHEAD = 16
# Decoding for reads that stand alone goes on until this many row groups have been wasted.
WASTED_GROUPS = 4
# Ascending rows are streamed if at least one in so many is wanted.
SPARSEST = 16
# Fresh pages cost more than decoding does, so up to this many bytes are kept for reuse.
RECYCLED = 256 << 20


class ParquetRows(StoredRows):
    """The shards have the same selected fields, with the same types."""

    def __init__(self, shards: Sequence[Shard], settings: Settings) -> None:
        self.shards, self.settings = shards, settings
        leaves = {name: field.leaf for name, field in shards[0].fields.items()}
        self.columns = {name: leaf.column for name, leaf in leaves.items()}
        self.classes = classes_of(leaves)
        self.sources = [shard.footer.source for shard in shards]
        self.groups = Groups(shards)
        self.count = int(self.groups.edges[-1])
        self.cached = Cached(shards, self.columns, settings)

    def plan(self, outputs: Sequence[Output]) -> Self:
        table = super().plan(outputs)
        table._plan = plan = ReadPlan(outputs, self.columns)
        size = sum(shard.decoded_size(plan.names) for shard in self.shards)
        rows = sum(int(shard.footer.edges[-1]) for shard in self.shards)
        table._record_size = max(1, int(size / max(1, rows)))
        threads = self.settings.threads or available_cpus()
        table._threads = max(threads, min(self.in_flight, READS_AT_ONCE))
        recycler = Recycler(MOST_AHEAD, RECYCLED)
        table._recent = GroupCursors(self.groups, plan.names, self.settings, recycler, threads)
        table._wasted = 0
        return table

    _plan: ReadPlan
    _record_size: int
    _threads: int
    _recent: GroupCursors
    # The rows that were decoded for reads that stand alone, beyond a fair share for those wanted.
    _wasted: int

    def record_size(self) -> int:
        return self._record_size

    def edges(self) -> Int64s:
        return self.groups.file_edges

    def group_edges(self) -> Int64s:
        return self.groups.edges

    def location(self, row: int) -> Location:
        group = self.groups.of(row)
        shard, number = self.groups.stored(group)
        return shard.location(number, row - self.groups.rows(group).start)

    def in_place(self) -> bool:
        return False

    def streams(self) -> bool:
        return True

    def close(self) -> None:
        if self.outputs:
            self._recent.finish()
        self.cached.close()
        super().close()

    def prefetch(self, rows: Rows, context: Context, scattered: bool) -> DecodedRows | None:
        cursors = context.cursors
        if scattered or not cursors or not (cursors.lanes or _is_dense(rows)):
            self._open_entries(rows)
            return None
        threads = self._threads if max(cursors.threads, context.threads or 1) > 1 else 1
        own = cursors.of(
            self, lambda: replace(self._recent, threads=threads, lanes=cursors.lanes, idle=[])
        )
        builder = WindowBuilder(self._plan, SortedRuns.of(rows), own.recycler)
        gap = PIECE_SIZE // self._record_size if cursors.lanes else self.index()
        ahead = min(2 * threads - 1, MOST_AHEAD) if cursors.threads > 1 else 0
        own.advance(self.groups.spans(*builder.wanted[:2], gap), builder.add, ahead)
        return DecodedRows([builder], self.index())

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        if not isinstance(places, int) or (isinstance(rows, range) and rows.step != 1):
            rows, places = listed(rows, places)
        failures: list[Failure] = []
        dense = self._plan.dense
        if at_hand := self._at_hand(rows, context):
            pieces, stored = at_hand
        elif dense and isinstance(rows, range) and isinstance(places, int):
            # Consecutive rows of the dense fields go straight to their targets.
            put = partial(dense.put, targets, places - rows.start, context.used, failures)
            pieces, stored = self._decode(rows, context, put)
            dense = None
        else:
            pieces, stored = self._decode(rows, context)
        if dense and len(rows):
            failures += pieces.read_dense(dense, stored, targets, places, context)
        self._raise_first(failures, rows, places)
        ragged = {}
        found = pieces.locate(stored if self._plan.ragged else range(0))
        for each in self._plan.ragged:
            column, failures = pieces.read_ragged(each, found, context)
            self._raise_first(failures, rows, 0)
            if each.output.result.is_text and (bad := first_invalid(column)) is not None:
                raise self.location(row_at(rows, 0, bad)).error(
                    f"{label(each.output.name)} is not valid UTF-8. convert=bytes gives its bytes."
                )
            ragged[each.output.name] = column
        if context.progress:
            context.progress(len(rows))
        return ragged

    def lengths(self, rows: Rows, context: Context) -> Int64s:
        rows = listed(rows, 0)[0] if isinstance(rows, range) and rows.step != 1 else rows
        if not len(rows) or not (at_hand := self._at_hand(rows, context)):
            return super().lengths(rows, context)
        pieces, found = at_hand[0], at_hand[0].locate(at_hand[1])
        lengths = {}
        for each in self._plan.ragged:
            _, entries, order = pieces.entries(each.band, found)
            lengths[each.output.name] = np.empty(len(rows), np.int64)
            lengths[each.output.name][order] = entries[:, LENGTH]
        return agreed_lengths(self, rows, lengths)

    def read_parts(self, parts: DocumentParts, targets: Targets, context: Context) -> None:
        at_hand = self._at_hand(parts.rows, context)
        if at_hand and not any(each.band in at_hand[0].indexed for each in self._plan.ragged):
            pieces, found = at_hand[0], at_hand[0].locate(at_hand[1])
            ragged = self._plan.ragged
            if not any(pieces.read_parts(k, found, parts, targets[k.output.name]) for k in ragged):
                return
        # Reading whole documents also tells which one has a value that fails its check.
        super().read_parts(parts, targets, context)

    def _at_hand(self, rows: Rows, context: Context) -> tuple[LaidOutRows, Rows] | None:
        """The pieces that have these rows, and their numbers there, unless they need decoding."""
        if not len(rows):
            return None
        windows = [window for each in context.prefetched if (window := each.get(self))]
        if len(windows) > 1:
            windows = [DecodedRows([window.builders[0] for window in windows], self.index())]
        if windows and (ranks := windows[0].ranks(rows)) is not None:
            return windows[0].pieces, ranks
        if isinstance(rows, range) and len(rows) * self._record_size > PIECE_SIZE:
            return None
        if self._wasted > WASTED_GROUPS * self.groups.longest:
            self._open_entries(rows)
        return None if self.cached.missing(self._plan, rows) else (self.cached, rows)

    def _open_entries(self, rows: Rows) -> None:
        rows = listed(rows, 0)[0] if isinstance(rows, range) else rows
        self.cached.open(self.cached.missing(self._plan, rows), self._threads)

    def _decode(
        self, rows: Rows, context: Context, put: Add | None = None
    ) -> tuple[LaidOutRows, Rows]:
        """Decode the rows of a read that stands alone. `put` takes the dense fields, if given."""
        plan = self._plan.ragged_part() if put else self._plan
        builder = WindowBuilder(plan, SortedRuns.of(rows), Recycler(0))

        def add(rows: range, columns: Columns, first: int) -> None:
            if put:
                put(rows, columns, first)
            builder.add(rows, columns, first)
            # Whatever a value is converted to, it takes a byte.
            context.budget.require(builder.ragged_items)

        spans = self.groups.spans(*builder.wanted[:2], self.index())
        decoded = self._recent.read(spans, add, context.threads or self._threads)
        self._wasted += decoded - 2 * len(rows)
        window = DecodedRows([builder], self.index())
        ranks = window.ranks(rows if len(rows) else range(0))
        assert ranks is not None
        return window.pieces, ranks

    def _raise_first(self, failures: list[Failure], rows: Rows, places: Places) -> None:
        if failures:
            names = list(self.schema)
            first = min(failures, key=lambda f: (f.place, names.index(f.name), f.flat_index))
            location = self.location(row_at(rows, places, first.place))
            raise self.outputs[names.index(first.name)].failure(
                first.flat_index, first.value, location
            )


def _is_dense(rows: Rows) -> bool:
    """Whether the rows are runs, or ascend with few gaps."""
    if isinstance(rows, range):
        return 0 < rows.step <= SPARSEST
    if isinstance(rows, Runs) and len(rows) > len(rows.starts):
        return True
    numbers = rows.starts if isinstance(rows, Runs) else rows
    ascend = bool((numbers[1:] >= numbers[:-1]).all())
    return ascend and int(numbers[-1] - numbers[0]) < SPARSEST * len(numbers)
