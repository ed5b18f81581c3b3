"""What random reads need of each file, made on first use and kept in the cache.

A file has an entry for each band. That of the dense fields is their records. That of a ragged field
is each piece's values and inner tables, and then the outermost table of the whole file. For large
strings that table is their index, and only row groups that can't be indexed have values before it.
"""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from hashlib import sha256
from typing import Any

import numpy as np

from fastload._core.options import Settings
from fastload._core.rows import Rows
from fastload._core.schema import Schema
from fastload._core.source import Seekable
from fastload._formats.parquet import in_place
from fastload._formats.parquet.decoding import RowGroup
from fastload._formats.parquet.in_place import IN_ENTRY, LENGTH, Values
from fastload._formats.parquet.layout import (
    PAIR_SIZE,
    Band,
    ReadPlan,
    fill_records,
    record_of,
    tables_of,
)
from fastload._formats.parquet.pieces import LaidOutRows
from fastload._formats.parquet.shards import Shard
from fastload._kernels.executor import for_each
from fastload._kernels.memory import Recycler
from fastload._storage.scanning import scanning
from fastload._storage.unpack import IN_MEMORY, stored
from fastload._values.arrays import BYTE, Array, offsets_of, raw_bytes


class Cached(LaidOutRows):
    """Each file is a piece. Every plan of a table shares this."""

    def __init__(self, shards: Sequence[Shard], columns: Schema, settings: Settings) -> None:
        self.counts = [int(shard.counts.sum()) for shard in shards]
        edges = offsets_of(np.array(self.counts))
        super().__init__(edges, edges, {})
        self.shards, self.columns, self.settings = shards, columns, settings
        # For each band: whether each file's entry is open.
        self._ready: dict[Band, Array] = {}
        # A temporary file lasts as long as its source.
        self._entries: list[Seekable] = []

    def missing(self, plan: ReadPlan, rows: Rows) -> list[tuple[Band, int]]:
        """The entries that these rows need and that aren't open yet, by band and file."""
        ready = {k: self._ready[k] if k in self._ready else self._begin(k) for k in plan.bands}
        if all(each.all() for each in ready.values()):
            return []
        files = np.unique(self.locator.locate(rows, 0, False).shards)
        return [(band, file) for band in ready for file in files[~ready[band][files]].tolist()]

    def open(self, missing: list[tuple[Band, int]], threads: int) -> None:
        for_each(missing, lambda each, _: self._open(*each, threads), min(threads, len(missing)))

    def close(self) -> None:
        for entry in self._entries:
            entry.close()

    def _begin(self, band: Band) -> Array:
        """Threads may do this at once, and all end up with the same lists."""
        column = self.columns[band[0]]
        rows: list[Any] = [None] * len(self.shards)
        items: list[Any] = [None] * len(self.shards)
        origins = self.origins.setdefault(band, [rows] + [items] * column.depth)
        if column.is_bytes and column.depth == 1 and in_place.is_large(self.shards, band[0]):
            self.indexed.setdefault(band, Values(self.shards, band[0], origins[-1]))
        return self._ready.setdefault(band, np.array(self.counts) == 0)

    def _open(self, band: Band, file: int, threads: int) -> None:
        shard, settings = self.shards[file], self.settings
        size = None
        if band in self.indexed:
            layout, row_size = "index", 2 * PAIR_SIZE
            build = partial(_index, shard, band[0], settings, threads)
        elif self.columns[band[0]].depth:
            layout, row_size = "tables", PAIR_SIZE
            build = partial(_tables, shard, band[0], settings, threads)
        else:
            layout, row_size = "records", record_of(band, self.columns).stride
            build = partial(_records, shard, band, self.columns, settings, threads)
            size = self.counts[file] * row_size
        fields = [(name, self.columns[name], settings.fill.of(name)) for name in band]
        kind = f"parquet {layout} {fields!r} {sha256(shard.groups.data).hexdigest()}"
        entry = stored(shard.footer.source, settings.cache, kind, partial(_chunks, build), size)
        assert entry.origin
        self._entries.append(entry)
        table_size = self.counts[file] * row_size
        self.origins[band][-1][file] = entry.origin
        self.origins[band][0][file] = entry.origin.region(entry.size - table_size, table_size)
        self._ready[band][file] = True


def _records(
    shard: Shard, band: Band, columns: Schema, settings: Settings, threads: int
) -> Iterator[Array]:
    record, recycler = record_of(band, columns), Recycler(2)
    for group in shard.groups.tolist():
        for piece in RowGroup(shard, group, band, recycler).pieces(settings, threads):
            records = recycler.allocate((len(piece[band[0]]), record.stride), BYTE)
            yield fill_records(record, piece, records)


def _tables(shard: Shard, name: str, settings: Settings, threads: int) -> Iterator[Array]:
    outermost = []
    size = 0
    for group in shard.groups.tolist():
        for piece in RowGroup(shard, group, [name]).pieces(settings, threads):
            pairs, *inner = tables_of(piece[name], size)
            outermost.append(pairs)
            size += sum(array.nbytes for array in inner)
            yield from reversed(inner)
    yield from outermost


def _index(shard: Shard, name: str, settings: Settings, threads: int) -> Iterator[Array]:
    groups = shard.groups.tolist()
    source = shard.footer.source
    with scanning([source], quiet=True) if in_place.fills_file(shard, name) else nullcontext():
        proved = for_each(groups, lambda group, _: in_place.index_of(shard, group, name), threads)
    # What else a null means, and which nulls are errors, is settled in one place: the decoding.
    is_media = shard.fields[name].leaf.is_media
    null_is_empty = not is_media and not isinstance(settings.fill.of(name), bytes | None)
    parts = []
    size = 0
    for group, index in zip(groups, proved, strict=True):
        if index is not None and (null_is_empty or index[:, LENGTH].min() >= 0):
            index[:, LENGTH] = index[:, LENGTH].clip(0)
            parts.append(index)
            continue
        for piece in RowGroup(shard, group, [name]).pieces(settings):
            pairs, values = tables_of(piece[name], size)
            parts.append(np.column_stack([pairs, pairs[:, 1], np.full(len(pairs), IN_ENTRY)]))
            size += values.nbytes
            yield values
    yield from parts


def _chunks(build: "partial[Iterator[Array]]") -> Iterator[memoryview]:
    """Small arrays are joined, since only a last chunk may be small."""
    small = bytearray()
    for array in build():
        if small or array.nbytes <= IN_MEMORY:
            small += raw_bytes(array).data
        else:
            yield raw_bytes(array).data
        if len(small) > IN_MEMORY:
            yield memoryview(small)
            small = bytearray()
    yield memoryview(small)
