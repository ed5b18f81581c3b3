"""`Packed`: rows of one size, cut from documents that are laid end to end."""

from collections.abc import Iterator
from math import prod

import numpy as np

from fastload._core.options import Budget, Settings
from fastload._core.rows import Context, Places, Rows, RowSource, Targets, listed
from fastload._core.schema import Column, Columns, label
from fastload._kernels.documents import count_up, parts_of
from fastload._kernels.executor import Turn, for_each
from fastload._tables.joins import Composite
from fastload._values.arrays import Int64s

POSITIONS = "positions"
# Lengths are asked for this many documents at a time, so that only the offsets take memory.
DOCUMENTS_AT_A_TIME = 1 << 15


class Packed(Composite):
    """Rows of `size` values, one every `step`, with each value's position in its part."""

    def __init__(self, parent: RowSource, size: int, step: int, settings: Settings) -> None:
        for name, column in parent.schema.items():
            if column.depth != 1:
                raise ValueError(
                    f"pack needs fields with one axis of variable length, but {label(name)} is "
                    f"{column}. Choose columns with fields=, or cut a flat file with windows."
                )
        if POSITIONS in parent.schema:
            raise ValueError(f"pack adds the field {POSITIONS!r}, which the dataset already has")
        if size >= 2**31:
            raise ValueError(f"size must be less than 2**31, as positions are int32, not {size:,}")
        self.parents = (parent,)
        self.size = size
        self.offsets = _offsets(parent, settings)
        self.schema = {k: Column(c.dtype, (size, *c.shape)) for k, c in parent.schema.items()}
        self.schema[POSITIONS] = Column(np.dtype(np.int32), (size,))
        total = int(self.offsets[-1])
        # Any step past the end gives the same row, and a huge one would overflow.
        self.step = min(step, total + 1)
        self.count = max(0, (total - size) // self.step + 1)

    def _parts(self, rows: Rows, places: Places) -> Int64s:
        rows, places = listed(rows, places)
        if isinstance(places, int):
            places = np.arange(places, places + len(rows), dtype=np.int64)
        return parts_of(self.offsets, rows, places, self.size, self.step)

    def asks(self, rows: Rows) -> Iterator[tuple[RowSource, Rows]]:
        return ((parent, np.unique(self._parts(rows, 0)[0])) for parent in self.parents)

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        documents, skips, counts, places = self._parts(rows, places)
        flat, copies = {}, {}
        for name, column in self.schema.items():
            target = targets[name]
            # The parts are placed in plain memory, which not every `out` is.
            if not target.flags.carray:
                target = copies[name] = np.array(target, order="C")
            flat[name] = target.reshape(len(target) * self.size, *column.shape[1:])
        positions = flat.pop(POSITIONS, None)
        if flat and len(rows):
            self.parents[0].read_parts(documents, skips, counts, flat, places, context)
        # Each large write empties the processor's caches, so little Python runs between the two.
        if positions is not None:
            count_up(positions, counts, places)
        for name, target in copies.items():
            targets[name][...] = target
        return {}

    def record_size(self) -> int:
        return sum(column.dtype.itemsize * prod(column.shape) for column in self.schema.values())

    def signature(self) -> str:
        return self.signature_with("pack", self.size, self.step, int(self.offsets[-1]))


def _offsets(documents: RowSource, settings: Settings) -> Int64s:
    """Where each document starts, then where the last one ends."""
    rows = range(documents.index())
    if 16 * len(rows) > settings.limit:
        raise ValueError(
            f"pack keeps up to 16 bytes for each of the {len(rows):,} documents, but the limit is "
            f"{settings.limit:,}. Pack the datasets first, and then mix or join them."
        )
    offsets = np.zeros(len(rows) + 1, np.int64)

    def measure(first: int, turn: Turn) -> None:
        some = rows[first : first + DOCUMENTS_AT_A_TIME]
        lengths = documents.lengths(some, Context(Budget(settings.limit), 1))
        ends = np.cumsum(lengths, out=offsets[some.start + 1 : some.stop + 1])
        with turn:
            ends += offsets[first]

    for_each(rows[::DOCUMENTS_AT_A_TIME], measure, settings.threads_for(64 * len(rows)))
    return offsets
