"""`PackedWhole`: rows that hold whole documents, and then filler."""

import zlib
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload._core.fill import Fill
from fastload._core.options import Settings
from fastload._core.rows import RowSource, Targets, too_long
from fastload._core.schema import Column, label
from fastload._kernels.fitting import fit, gaps_after, lay_out, list_parts, number_parts
from fastload._kernels.padding import Gaps
from fastload._values.arrays import Int64s, raw_bytes
from fastload._values.exact import fitted
from fastload._values.lazy import lazy
from fastload._views.length_pass import for_each_lengths
from fastload._views.packed import POSITIONS, Packed, require_room

SEGMENTS = "segments"
# The table of parts is int32, which halves its size.
MOST = 2**31 - 1


class PackedWhole(Packed):
    """Rows that are filled by best fit. Row r has the parts from `starts[r]` to `starts[r + 1]`."""

    added = (POSITIONS, SEGMENTS)

    def __init__(
        self, documents: RowSource, size: int, fill: Fill, overflow: str, settings: Settings
    ) -> None:
        super().__init__(documents, size)
        if overflow not in ("raise", "split", "truncate"):
            raise ValueError(f'overflow is "raise", "split" or "truncate", not {overflow!r}')
        self.overflow = overflow
        self.fill = fill
        for name in documents.schema:
            self._gaps(str(name))
        self.parts = self._listed_parts(settings)
        ends = [np.zeros(1, np.int32)]
        while ends[-1][-1] < len(self.parts):
            ends.append(fit(self.parts, ends[-1][-1], size))
        self.starts = np.concatenate(ends)
        self.count = len(self.starts) - 1

    def _listed_parts(self, settings: Settings) -> NDArray[np.int32]:
        rows = range(self.documents.index())
        require_room(len(rows), 32, settings)
        lengths = np.empty(len(rows), np.int32)

        def keep(some: range, found: Int64s, _: object) -> int:
            lengths[some.start : some.stop] = found = self._kept(some, found)
            return int(((found + self.size - 1) // self.size).sum())

        count = sum(for_each_lengths(self.documents, settings, keep))
        if max(count, len(rows)) > MOST:
            raise ValueError(
                f"whole=True takes up to {MOST:,} documents. Pack the datasets first, and then "
                "mix or join them."
            )
        require_room(count, 32, settings)
        return list_parts(lengths, self.size, count)

    def _kept(self, rows: range, lengths: Int64s) -> Int64s:
        """How many values of each of these documents are packed."""
        if self.overflow == "truncate":
            return np.minimum(lengths, self.size)
        if self.overflow == "split":
            most, limit = MOST, f"whole=True can split no more than {MOST:,}."
        else:
            most = self.size
            limit = f'size is {most:,}. Pass a greater one, or overflow="split" or "truncate".'
        if lengths.max() > most:
            at = int((lengths > most).argmax())
            raise too_long(self.documents, rows[at], int(lengths[at]), limit)
        return lengths

    def _gaps(self, name: str) -> Gaps:
        """It follows the schema, since a cast may have changed a field's dtype."""
        column = self.schema[name]
        return _gaps(name, self.fill.of(name) or 0, column._replace(shape=column.shape[1:]))

    def repacked(self, documents: RowSource, settings: Settings) -> Packed:
        return PackedWhole(documents, self.size, self.fill, self.overflow, settings)

    def _parts(self, rows: Int64s, places: Int64s) -> Int64s:
        return lay_out(self.parts, self.starts, rows, places, self.size)

    def _complete(self, flat: Targets, counts: Int64s, places: Int64s) -> None:
        gaps = gaps_after(counts, places, self.size)
        for name in flat.keys() - self.added:
            self._gaps(str(name)).fill(raw_bytes(flat[name]), gaps)
        number_parts(flat.get(POSITIONS), flat.get(SEGMENTS), counts, places, self.size)

    @lazy
    def digest(self) -> int:
        return zlib.crc32(self.parts.astype("<i4", copy=False).data)

    def signature(self) -> str:
        return self.signature_with("pack_whole", self.size, self.digest)


@lru_cache(maxsize=256, typed=True)
def _gaps(name: str, value: Any, item: Column) -> Gaps:
    number = fitted(f"for {label(name)}, the fill", value, item.dtype)
    return Gaps(np.broadcast_to(number, item.shape).tobytes())
