"""What the stages of one read share."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastload._core.damage import Losses
from fastload._core.schema import Columns
from fastload._values.arrays import Array, Int64s, row_array
from fastload._values.errors import FormatError

PIECE_SIZE = 8 << 20
# The record of the result that a bad image belongs to, its error, and its size.
BadImage = tuple[int, FormatError, int]


@dataclass(slots=True)
class ImageContext:
    """What the images of one read share. By default their random choices are fresh."""

    seed: int = field(default_factory=lambda: int.from_bytes(os.urandom(8)))
    epoch: int = 0
    # For each record of a batch, its row in the dataset that is being batched.
    rows: range | Int64s | None = None
    # How many threads may render, if other reads are using the rest.
    threads: int | None = None
    # Whether the result may be shorter than was asked for. If so, `lost` lists what to leave out.
    may_shrink: bool = False
    lost: list[BadImage] = field(default_factory=list)

    def identify(self, places: Int64s, target: Array) -> tuple[Int64s, Int64s]:
        """Each place's record in the result, and the number that decides its random choices."""
        if self.rows is None:
            return places, places
        rows = row_array(self.rows)
        # A record that is a window has several images, in consecutive places.
        each = len(target) // len(rows)
        records, within = np.divmod(places, each)
        return records, rows[records] * each + within

    def without_lost(self, columns: Columns) -> Columns:
        """Leave the records with a bad image out of every column, with a warning for each file."""
        if not self.lost:
            return columns
        by_file: dict[str | None, Losses] = {}
        for _, (_, error, size) in sorted({bad[0]: bad for bad in self.lost}.items()):
            by_file.setdefault(error.path, Losses(skip=True)).report(error, size)
        for losses in by_file.values():
            losses.warn()
        count = len(next(iter(columns.values())))
        kept = np.delete(np.arange(count), [record for record, _, _ in self.lost])
        return {name: _closed_up(column, kept) for name, column in columns.items()}


def _closed_up(column: Any, kept: Int64s) -> Any:
    """The kept rows. An array's move down within it, since it may fill most of memory."""
    if not isinstance(column, np.ndarray):
        return column[kept]
    result, step = column[: len(kept)], 1 + PIECE_SIZE // max(1, column[:1].nbytes)
    for at in range(np.count_nonzero(kept == np.arange(len(kept))), len(kept), step):
        result[at : at + step] = column[kept[at : at + step]]
    return result
