"""The index of large strings that are read where they lie, in uncompressed or Snappy pages.

A column chunk is a run of pages, each a Thrift header and a body. A dictionary page may come first.
A data page has the definition levels, which tell the nulls, and then the values: indexes into the
dictionary, or PLAIN. PLAIN strings, like a dictionary's, are each a LE uint32 length and the bytes.

Snappy's compressors work on blocks of 64 KiB that don't refer to each other. The format doesn't
promise that, so each page is inflated once to prove it. A string can then be inflated from the
start of its block, and one that lies inside a literal needs no inflating.

A row of the index has four numbers: the position of the stored bytes, the string's length, the
number of stored bytes, and how many inflated bytes come before the string.
"""

import zlib
from collections.abc import Sequence

import numpy as np

from fastload._core.source import Seekable
from fastload._formats.parquet.footer import SNAPPY
from fastload._formats.parquet.shards import Shard
from fastload._kernels.gather import gather
from fastload._kernels.locate import Ranges
from fastload._kernels.origin import Origin
from fastload._kernels.pages import Page, inflate_values
from fastload._storage.derived import Region
from fastload._storage.ranges import read_ranges
from fastload._storage.tape import Tape
from fastload._values.arrays import BYTE, Bytes, Int64s, offsets_of
from fastload._values.runs import BYTEWISE

POSITION, LENGTH, STORED_SIZE, SKIP = range(4)
# In place of the bytes to skip: the string is there as it is, or it lies in the cache's entry.
NOT_COMPRESSED, IN_ENTRY = -1, -2
# Strings count as large from this mean size. The index then takes 3% of their bytes at most.
LARGE = 1024
# A page's header may hold its least and greatest strings. pyarrow has the same limit.
USUAL_HEADER, LARGEST_HEADER = 1 << 10, 16 << 20
INFLATED_AT_ONCE = 8 << 20


def is_large(shards: Sequence[Shard], name: str) -> bool:
    """Whether most of the field's bytes are in large strings that the index may find."""
    size = walkable = values = 0.0
    for shard in shards:
        summary, column = shard.footer.summary, shard.fields[name].flat
        if column is not None:
            size += summary.inflated_size[column]
            values += summary.values[column]
            walkable += summary.inflated_size[column] if is_walkable(shard, name) else 0
    return size >= LARGE * values and walkable > size / 2


def is_walkable(shard: Shard, name: str) -> bool:
    footer, field = shard.footer, shard.fields[name]
    if field.flat is None or not (field.leaf.column.is_bytes and field.leaf.column.depth == 1):
        return False
    has_lengths = footer.stored_columns.column(field.flat).physical_type == "BYTE_ARRAY"
    return has_lengths and bool(footer.summary.is_walkable[field.flat])


def fills_file(shard: Shard, name: str) -> bool:
    """Whether the field is most of its file, so that keeping a remote file's segments pays."""
    column = shard.fields[name].flat
    return column is not None and shard.footer.summary.size[column] > 0.8 * shard.footer.start


def index_of(shard: Shard, group: int, name: str) -> Int64s | None:
    """A row group's index, in which a null has a negative length, or None if it can't be proved."""
    footer, column = shard.footer, shard.fields[name].flat
    if column is None or not is_walkable(shard, name):
        return None
    chunk = footer.entry(group)[1][column]
    start, is_snappy = int(chunk["start"]), chunk["codec"] == SNAPPY
    greatest_level = footer.stored_columns.column(column).max_definition_level
    tape = Tape(Region(footer.source, start, int(chunk["size"])))
    dictionary = np.empty((0, 4), np.int64)
    parts = [dictionary]
    missing = len(footer.rows(group))
    while missing:
        is_first = not tape.offset
        page = _next_page(tape)
        if not page or page.count > (page.size if page.is_dictionary else missing):
            return None
        position = start + tape.offset + page.header_size
        body = tape.take(page.size)[page.header_size :]
        if page.crc is not None and page.crc != zlib.crc32(body):
            return None
        index = np.empty((page.count, 4), np.int64)
        if not page.index(body, position, is_snappy, greatest_level, dictionary, index):
            return None
        if not page.is_dictionary:
            parts.append(index)
            missing -= page.count
        elif is_first:
            dictionary = index
        else:
            return None
    return np.concatenate(parts)


def _next_page(tape: Tape) -> Page | None:
    """The next page's header, once the whole page is on the tape."""
    for size in (USUAL_HEADER, LARGEST_HEADER):
        tape.fill(size)
        if (page := Page(tape.data)).size:
            return page if tape.fill(page.size) else None
    return None


class Values:
    """Reads strings by their index. Both lists are by file, and `entries` fills up as files are."""

    def __init__(self, shards: Sequence[Shard], name: str, entries: list[Origin]) -> None:
        self.sources: list[Seekable] = [shard.footer.source for shard in shards]
        self.entries = entries
        origins = [source.origin for source in self.sources if source.origin]
        self.origins = origins if len(origins) == len(shards) else None
        self.by_segments = all(fills_file(shard, name) for shard in shards)

    def read(self, files: Int64s, index: Int64s, out: Bytes, places: Int64s) -> None:
        skips = index[:, SKIP]
        if (some := np.flatnonzero(skips == IN_ENTRY)).size:
            ranges = Ranges(files[some], index[some, POSITION], index[some, LENGTH], places[some])
            gather([BYTEWISE], {None: out}, self.entries, ranges)
        if (some := np.flatnonzero(skips == NOT_COMPRESSED)).size:
            self._fetch(files[some], index[some], out, places[some])
        if (some := np.flatnonzero(skips >= 0)).size:
            # Each string comes with the start of its block, so all at once could be far too much.
            totals = offsets_of(index[some, STORED_SIZE])[:-1]
            for part in np.split(some, np.flatnonzero(np.diff(totals // INFLATED_AT_ONCE)) + 1):
                self._inflate(files[part], index[part], out, places[part])

    def _inflate(self, files: Int64s, index: Int64s, out: Bytes, places: Int64s) -> None:
        starts = offsets_of(index[:, STORED_SIZE])
        stored = np.empty(starts[-1], BYTE)
        self._fetch(files, index, stored, starts[:-1])
        if (wrong := inflate_values(stored, starts[:-1], index, out, places)) >= 0:
            problem = "this page has changed since it was indexed, and can't be inflated."
            raise self.sources[files[wrong]].error(problem, offset=int(index[wrong, POSITION]))

    def _fetch(self, files: Int64s, index: Int64s, out: Bytes, places: Int64s) -> None:
        starts, sizes = index[:, POSITION].copy(), index[:, STORED_SIZE].copy()
        if self.origins:
            gather([BYTEWISE], {None: out}, self.origins, Ranges(files, starts, sizes, places))
            return
        numbers, which = np.unique(files, return_inverse=True)
        sources = [self.sources[number] for number in numbers.tolist()]
        placed = np.array([which, starts, starts + sizes, places])
        read_ranges(sources, placed, out, self.by_segments)
