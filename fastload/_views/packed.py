"""`Packed`: rows of one size that are made of documents, and the kind that cuts them."""

from collections.abc import Iterator
from math import prod

import numpy as np

from fastload._core.options import Settings
from fastload._core.rows import (
    Context,
    DocumentParts,
    Places,
    Rows,
    RowSource,
    Targets,
    each_place,
)
from fastload._core.schema import Column, Columns, label
from fastload._kernels.documents import count_up, parts_of
from fastload._kernels.executor import Turn
from fastload._tables.joins import Composite
from fastload._values.arrays import Int64s
from fastload._views.flattening import flattened
from fastload._views.length_pass import for_each_lengths

POSITIONS = "positions"


class Packed(Composite):
    """Rows of `size` values, made of parts of documents. A subclass says which parts."""

    # The int32 fields that it adds.
    added: tuple[str, ...] = (POSITIONS,)

    def __init__(self, documents: RowSource, size: int) -> None:
        for name, column in documents.schema.items():
            if column.depth != 1 or column.padding:
                raise ValueError(
                    f"pack needs fields with one axis of variable length, but {label(name)} is "
                    f"{column}. Choose columns with fields=, or cut a flat file with windows."
                )
            if name in self.added:
                raise ValueError(f"pack adds the field {name!r}, which the dataset already has")
        if size >= 2**31:
            raise ValueError(f"size must be less than 2**31, as positions are int32, not {size:,}")
        self.parents = (documents,)
        # What the rows were worked out from. It stays even if none of its fields is selected.
        self.documents = documents
        self.size = size
        self.schema = {k: Column(c.dtype, (size, *c.shape)) for k, c in documents.schema.items()}
        self.schema |= dict.fromkeys(self.added, Column(np.dtype(np.int32), (size,)))

    def repacked(self, documents: RowSource, settings: Settings) -> "Packed":
        """Other documents, packed in the same way."""
        raise NotImplementedError

    def _parts(self, rows: Int64s, places: Int64s) -> Int64s:
        """The parts of these rows, as four arrays: documents, skips, counts and places."""
        raise NotImplementedError

    def _complete(self, flat: Targets, counts: Int64s, places: Int64s) -> None:
        """Write all that the documents don't give."""
        raise NotImplementedError

    def _located(self, rows: Rows, places: Places) -> DocumentParts:
        return DocumentParts(*self._parts(*each_place(rows, places)))

    def asks(self, rows: Rows) -> Iterator[tuple[RowSource, Rows]]:
        return ((parent, np.unique(self._located(rows, 0).rows)) for parent in self.parents)

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        parts = self._located(rows, places)
        with flattened(targets, self.schema) as flat:
            if self.parents and len(rows):
                stored = {name: flat[name] for name in self.parents[0].schema}
                self.parents[0].read_parts(parts, stored, context)
            self._complete(flat, parts.counts, parts.places)
        return {}

    def read_size(self) -> int:
        """The bytes of a row that come from the documents."""
        return sum(each.least_size for name, each in self.schema.items() if name not in self.added)

    def record_size(self) -> int:
        return sum(column.dtype.itemsize * prod(column.shape) for column in self.schema.values())


class EndToEnd(Packed):
    """The documents lie end to end, and a row starts every `step` values."""

    def __init__(self, documents: RowSource, size: int, step: int, settings: Settings) -> None:
        super().__init__(documents, size)
        self.offsets = _offsets(documents, settings)
        total = int(self.offsets[-1])
        # Any step past the end gives the same row, and a huge one would overflow.
        self.step = min(step, total + 1)
        self.count = max(0, (total - size) // self.step + 1)

    def repacked(self, documents: RowSource, settings: Settings) -> Packed:
        return EndToEnd(documents, self.size, self.step, settings)

    def _parts(self, rows: Int64s, places: Int64s) -> Int64s:
        return parts_of(self.offsets, rows, places, self.size, self.step)

    def _complete(self, flat: Targets, counts: Int64s, places: Int64s) -> None:
        if POSITIONS in flat:
            count_up(flat[POSITIONS], counts, places)

    def signature(self) -> str:
        return self.signature_with("pack", self.size, self.step, int(self.offsets[-1]))


def require_room(documents: int, size: int, settings: Settings) -> None:
    if size * documents > settings.limit:
        raise ValueError(
            f"pack keeps up to {size} bytes for each of the {documents:,} documents, but the limit "
            f"is {settings.limit:,}. Pack the datasets first, and then mix or join them."
        )


def _offsets(documents: RowSource, settings: Settings) -> Int64s:
    """Where each document starts, then where the last one ends."""
    require_room(documents.index(), 16, settings)
    offsets = np.zeros(documents.index() + 1, np.int64)

    def add_up(rows: range, lengths: Int64s, turn: Turn) -> None:
        ends = np.cumsum(lengths, out=offsets[rows.start + 1 : rows.stop + 1])
        with turn:
            ends += offsets[rows.start]

    for_each_lengths(documents, settings, add_up)
    return offsets
