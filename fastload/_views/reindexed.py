"""Views whose every record is one record of their parent."""

from collections.abc import Iterator
from hashlib import sha256

import numpy as np

from fastload._core.rows import (
    Context,
    DocumentParts,
    Places,
    Rows,
    RowSource,
    Runs,
    Targets,
    listed,
)
from fastload._core.schema import Columns
from fastload._kernels.permute import permute
from fastload._tables.joins import Composite
from fastload._values.arrays import Int64s
from fastload._values.lazy import lazy

# The first word of the key, which keeps the order apart from those of epochs. It can never change.
SHUFFLED = int.from_bytes(b"shuffled")
# Finding a scattered record takes about this much memory, however small the record is.
SCATTERED_SIZE = 256


class Reindexed(Composite):
    """A subclass says which record, in `rows_for`."""

    passes_records_on = True

    def __init__(self, parent: RowSource, count: int) -> None:
        self.parents = (parent,)
        self.schema = parent.schema
        self.count = count

    def rows_for(self, rows: Int64s) -> Int64s:
        """The parent's rows for these, in a new array."""
        raise NotImplementedError

    def request(self, rows: Rows, places: Places) -> tuple[Rows, Places]:
        """The same request, in the parent's rows."""
        rows, places = listed(rows, places)
        return self.rows_for(rows), places

    def asks(self, rows: Rows) -> Iterator[tuple[RowSource, Rows]]:
        yield self.parents[0], self.request(rows, 0)[0]

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        rows, places = self.request(rows, places)
        return self.parents[0].read(rows, targets, places, context)

    def lengths(self, rows: Rows, context: Context) -> Int64s:
        return self.parents[0].lengths(self.request(rows, 0)[0], context)

    def read_parts(self, parts: DocumentParts, targets: Targets, context: Context) -> None:
        self.parents[0].read_parts(parts._replace(rows=self.rows_for(parts.rows)), targets, context)

    def record_size(self) -> int:
        return max(super().record_size(), SCATTERED_SIZE)


class Sliced(Reindexed):
    """A range of the parent's rows. With a step of 1, ranges, runs and files stay what they are."""

    def __init__(self, parent: RowSource, rows: range) -> None:
        super().__init__(parent, len(rows))
        # Ranges with the same rows are the same view, to a saved state too.
        self.start = rows.start if rows else 0
        self.step = rows.step if len(rows) > 1 else 1

    def rows_for(self, rows: Int64s) -> Int64s:
        return (rows if self.step == 1 else rows * self.step) + self.start

    def request(self, rows: Rows, places: Places) -> tuple[Rows, Places]:
        if isinstance(rows, range):
            first = self.start + rows.start * self.step
            step = rows.step * self.step
            return range(first, first + len(rows) * step, step) if rows else range(0), places
        if isinstance(rows, Runs) and self.step == 1:
            return Runs(rows.starts + self.start, rows.counts), places
        return super().request(rows, places)

    def edges(self) -> Int64s:
        if self.step != 1:
            return super().edges()
        return np.clip(self.parents[0].edges() - self.start, 0, self.index())

    def record_size(self) -> int:
        return self.parents[0].record_size() if self.step == 1 else super().record_size()

    def signature(self) -> str:
        return self.signature_with("select", self.start, self.step, self.count)


class Picked(Reindexed):
    """The parent's rows that an array lists."""

    def __init__(self, parent: RowSource, rows: Int64s) -> None:
        super().__init__(parent, len(rows))
        self.rows = rows

    def rows_for(self, rows: Int64s) -> Int64s:
        return self.rows.take(rows)

    @lazy
    def digest(self) -> str:
        return sha256(self.rows.astype("<i8", copy=False).data).hexdigest()[:16]

    def signature(self) -> str:
        return self.signature_with("select", self.digest)


class Shuffled(Reindexed):
    """The parent's rows in one keyed order."""

    def __init__(self, parent: RowSource, seed: int) -> None:
        super().__init__(parent, parent.index())
        self.seed = seed

    def rows_for(self, rows: Int64s) -> Int64s:
        rows = rows.copy()
        permute(rows, self.index(), (SHUFFLED, self.seed))
        return rows

    def signature(self) -> str:
        return self.signature_with("shuffled", self.seed, self.count)
