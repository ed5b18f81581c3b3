"""Cursors in row groups, for reads that go on where earlier ones stopped."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastload._core.options import Settings
from fastload._core.schema import Columns
from fastload._formats.parquet.decoding import RowGroup
from fastload._formats.parquet.shards import Shard
from fastload._kernels.executor import for_each
from fastload._kernels.memory import Recycler
from fastload._values.arrays import Int64s, offsets_of
from fastload._values.errors import FormatError

# Reads that stand alone keep so many cursors.
MOST_IDLE = 4

# Takes some rows of a piece, given its columns and the row at which those start.
Add = Callable[[range, Columns, int], None]


class Span(NamedTuple):
    """Some of a table's rows, which lie in one row group."""

    group: int
    rows: range


class Groups:
    """The row groups of all a table's files, numbered from 0."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.shards = shards
        self.edges = offsets_of(np.concatenate([shard.counts for shard in shards]))
        self.longest = int(np.diff(self.edges).max(initial=0))
        self._firsts = offsets_of(np.array([len(shard.groups) for shard in shards]))

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def file_edges(self) -> Int64s:
        return self.edges[self._firsts]

    def rows(self, group: int) -> range:
        return range(self.edges[group], self.edges[group + 1])

    def of(self, row: int) -> int:
        return int(self.edges.searchsorted(row, "right")) - 1

    def stored(self, group: int) -> tuple[Shard, int]:
        """A group's file, and its number there."""
        file = int(self._firsts.searchsorted(group, "right")) - 1
        return self.shards[file], int(self.shards[file].groups[group - self._firsts[file]])

    def spans(self, starts: Int64s, stops: Int64s, gap: int) -> list[Span]:
        """Spans that cover ascending runs. Runs within `gap` rows in one group share one."""
        if not len(starts):
            return []
        lasts = self.edges.searchsorted(stops - 1, "right")
        apart = starts[1:] - stops[:-1] > gap
        apart |= self.edges.searchsorted(starts[1:], "right") != lasts[:-1]
        firsts, ends = starts[np.append(True, apart)], stops[np.append(apart, True)]
        spans = []
        for start, stop in zip(firsts.tolist(), ends.tolist(), strict=True):
            for group in range(self.of(start), self.of(stop - 1) + 1):
                rows = self.rows(group)
                spans.append(Span(group, range(max(start, rows.start), min(stop, rows.stop))))
        return spans


class GroupCursor:
    """Decodes one row group from front to back, and keeps the pieces that may be wanted again."""

    def __init__(self, group: int, rows: range) -> None:
        self.group, self.rows = group, rows
        self.kept: list[tuple[range, Columns]] = []
        self._pieces: Iterator[Columns] | None = None
        self._piece_length = 0
        # The first row that isn't decoded.
        self.stop = rows.start

    @property
    def start(self) -> int:
        """The first row that it can still give."""
        return self.kept[0][0].start if self.kept else self.stop

    def pieces(self, rows: range, cursors: "GroupCursors") -> Iterator[tuple[range, Columns]]:
        """The pieces that have any of these rows."""
        if not self._pieces:
            stored = RowGroup(*cursors.groups.stored(self.group), cursors.names, cursors.recycler)
            self._piece_length = stored.piece_length
            first = (rows.start - self.rows.start) // stored.piece_length
            self.stop += first * stored.piece_length
            # Lanes are many, and threads take one each.
            threads = 1 if cursors.lanes else cursors.threads
            self._pieces = stored.pieces(cursors.settings, threads, first)
        self.kept = [piece for piece in self.kept if piece[0].stop > rows.start]
        yield from [piece for piece in self.kept if piece[0].start < rows.stop]
        while self.stop < rows.stop:
            # Lanes that are near each other share a cursor, and each goes on from its own place.
            if not cursors.lanes:
                self.kept = []
            own = range(self.stop, min(self.stop + self._piece_length, self.rows.stop))
            columns = next(self._pieces)
            self.stop = own.stop
            if own.stop > rows.start:
                self.kept.append((own, columns))
                yield own, columns


@dataclass
class GroupCursors:
    """The idle cursors. A thread takes one, and has it to itself until it gives it back."""

    groups: Groups
    names: Sequence[str]
    settings: Settings
    recycler: Recycler
    threads: int
    lanes: bool = False
    idle: list[GroupCursor] = field(default_factory=list)

    def take(self, span: Span) -> GroupCursor:
        """The cursor that is nearest before this span, or a new one."""
        usable = [c for c in self.idle[:] if c.group == span.group and c.start <= span.rows.start]
        for cursor in sorted(usable, key=lambda cursor: -cursor.start):
            try:
                self.idle.remove(cursor)
            except ValueError:
                continue  # Another thread has just taken it.
            if cursor.start <= span.rows.start:
                return cursor
        return GroupCursor(span.group, self.groups.rows(span.group))

    def finish(self) -> None:
        self.idle = []

    def read(self, spans: list[Span], add: Add, threads: int) -> int:
        """Decode spans for a read that stands alone. Return how many rows that decoded."""

        def work(span: Span, _: object) -> int:
            cursor = self.take(span)
            before = cursor.stop
            self._decode(span, cursor, add)
            decoded = cursor.stop - before
            self.idle.append(cursor)
            del self.idle[:-MOST_IDLE]
            return decoded

        return sum(for_each(spans, work, min(threads, len(spans))))

    def advance(self, spans: list[Span], add: Add, ahead: int) -> None:
        """Decode an epoch's next spans. Up to `ahead` later row groups are begun meanwhile."""
        tasks = [(span, self.take(span)) for span in reversed(spans)][::-1]
        last = spans[-1].group
        # Of the cursors that these spans have no use for, only those that were begun early stay.
        self.idle = [cursor for cursor in self.idle if last < cursor.group <= last + ahead]
        if not self.idle and not tasks[-1][1].kept:
            later = range(last + 1, min(last + 1 + ahead, len(self.groups)))
            firsts = [Span(group, self.groups.rows(group)[:1]) for group in later]
            tasks += [(span, self.take(span)) for span in firsts]

        def work(task: tuple[Span, GroupCursor], _: object) -> None:
            span, cursor = task
            if span.group <= last:
                self._decode(span, cursor, add)
                if span.rows.stop < cursor.rows.stop:
                    self.idle.append(cursor)
                return
            # An error in a later group is raised when the epoch gets there.
            with suppress(FormatError):
                self._decode(span, cursor, add)
                self.idle.append(cursor)

        # The epoch's other threads are waiting for these rows, so they don't count against this.
        for_each(tasks, work, min(self.threads, len(tasks)), waits=True)

    def _decode(self, span: Span, cursor: GroupCursor, add: Add) -> None:
        for own, columns in cursor.pieces(span.rows, self):
            rows = range(max(own.start, span.rows.start), min(own.stop, span.rows.stop))
            add(rows, columns, own.start)
