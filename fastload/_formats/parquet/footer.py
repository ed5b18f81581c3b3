"""A Parquet file's footer, of which only a few numbers for each row group are kept.

    "PAR1"   column chunks   footer   LE uint32: the footer's size   "PAR1"

The footer is a Thrift struct, and most of it is the list of row groups. To decode one group,
pyarrow is given a footer that lists just that one, so no large footer is parsed twice or held.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fastload._core.source import Seekable
from fastload._kernels.row_groups import find_groups, read_groups
from fastload._storage.probe import Probe
from fastload._values.arrays import Array, offsets_of
from fastload._values.errors import FormatError, TruncationError, printable
from fastload._values.extras import pyarrow

MAGIC = b"PAR1"
ENCRYPTED = b"PARE"
TRAILER = 8
# The headers of Thrift lists of structs.
NO_GROUPS, ONE_GROUP = b"\x0c", b"\x1c"
# A remote file's footer stays in memory up to this size, which saves a request for each group.
LARGEST_KEPT = 64 << 10
UNCOMPRESSED, SNAPPY = 0, 1


class Summary(NamedTuple):
    """What the footer says of each stored column, over all the row groups."""

    size: Array
    inflated_size: Array
    values: Array
    # Whether every chunk is uncompressed or Snappy.
    is_walkable: Array
    # The first group whose statistics count a null, or -1.
    first_with_nulls: Array


class Footer:
    def __init__(self, probe: Probe) -> None:
        self.source = source = probe.seekable()
        self.start, footer = _read_footer(source)
        found = find_groups(footer)
        if not found:
            raise self._damaged("it can't be parsed")
        list_start, first, count, stop, claimed_rows = found
        self._head, self._tail = footer[:list_start], footer[stop:]
        with self._parsing():
            reader = self._reader(NO_GROUPS)
            self.schema = reader.schema_arrow
            self.stored_columns = reader.metadata.schema
        groups = read_groups(memoryview(footer)[first:stop], count, len(self.stored_columns))
        if not groups:
            raise self._damaged("a row group doesn't fit the schema. Is the file encrypted?")
        ends, counts, chunks = groups
        self._check(counts, chunks, claimed_rows)
        # The row at which each group starts, and the byte at which its entry does; then their ends.
        self.edges = offsets_of(counts)
        self._entry_edges = self.start + first + np.append(0, ends)
        self._kept = footer if source.in_flight > 1 and len(footer) <= LARGEST_KEPT else None
        self.summary = _summary(chunks)

    def rows(self, group: int) -> range:
        return range(self.edges[group], self.edges[group + 1])

    def entry(self, group: int) -> tuple[bytes, Array]:
        """A row group's part of the footer, and the facts of its chunks."""
        start, stop = self._entry_edges[group : group + 2].tolist()
        if self._kept:
            entry = self._kept[start - self.start : stop - self.start]
        else:
            entry = self.source.read(stop - start, start)
        found = read_groups(entry, 1, len(self.stored_columns))
        if not found:
            raise self._damaged("it has changed since it was opened")
        return entry, found[2][0]

    def metadata(self, entry: bytes) -> Any:
        """pyarrow's description of a file with only this row group."""
        with self._parsing():
            return self._reader(ONE_GROUP + entry).metadata

    def _reader(self, groups: bytes) -> Any:
        footer = self._head + groups + self._tail
        file = b"".join([MAGIC, footer, len(footer).to_bytes(4, "little"), MAGIC])
        return open_reader(pyarrow().BufferReader(file))

    @contextmanager
    def _parsing(self) -> Iterator[None]:
        try:
            yield
        except pyarrow_errors() as error:
            raise self._damaged(reason_of(error)) from None

    def _check(self, counts: Array, chunks: Array, claimed_rows: int) -> None:
        total = sum(counts.tolist())
        # Some writers leave the file's own count at 0.
        if (counts < 0).any() or claimed_rows not in (0, total):
            raise self._damaged(f"it claims {claimed_rows:,} rows, and its groups {total:,}")
        chunks, counts = chunks[counts > 0], counts[counts > 0]
        if (chunks["values"] < counts[:, None]).any() or total >= 1 << 56:
            raise self._damaged("a row group has more rows than values")
        starts, sizes = chunks["start"], chunks["size"]
        if ((starts < len(MAGIC)) | (sizes <= 0) | (sizes > self.start - starts)).any():
            raise self._damaged("it lists data that lies outside the file")

    def _damaged(self, reason: str) -> FormatError:
        return self.source.error(f"the Parquet footer is damaged: {reason}.", offset=self.start)


def _read_footer(source: Seekable) -> tuple[int, bytes]:
    end = source.size - TRAILER
    # A request costs more than its bytes, so a remote file's first one hopes for the whole footer.
    guess = min(source.size, LARGEST_KEPT // 4 if source.in_flight > 1 else TRAILER)
    tail = source.read(guess, source.size - guess)
    if tail.endswith(ENCRYPTED):
        raise source.error("the Parquet file is encrypted, which fastload can't read.", offset=0)
    if end < len(MAGIC) or not tail.endswith(MAGIC):
        raise source.error(
            'a Parquet file ends with its footer and "PAR1", and this one does not. It is '
            "truncated: did a download fail, or is it still being written?",
            offset=source.size,
            kind=TruncationError,
        )
    size = int.from_bytes(tail[-TRAILER : -len(MAGIC)], "little")
    if size > end - len(MAGIC):
        problem = (
            f"the Parquet footer is damaged: it claims {size:,} bytes, more than the file has."
        )
        raise source.error(problem, offset=end)
    known = tail[:-TRAILER][max(0, guess - TRAILER - size) :]
    return end - size, source.read(size - len(known), end - size) + known


def _summary(chunks: Array) -> Summary:
    has_nulls = chunks["nulls"] > 0
    first = np.where(has_nulls.any(0), (has_nulls.cumsum(0) == 0).sum(0), -1)
    sizes = (chunks[name].clip(0).sum(0, float) for name in ("size", "inflated_size", "values"))
    is_walkable = np.isin(chunks["codec"], [UNCOMPRESSED, SNAPPY]).all(0)
    return Summary(*sizes, is_walkable, first)  # type: ignore[call-arg]


def open_reader(file: Any, metadata: Any = None, buffer_size: int = 0) -> Any:
    """pyarrow's reader, set to use none of its own threads, which a forked child wouldn't have."""
    pyarrow()
    from pyarrow.parquet import ParquetReader

    reader = ParquetReader()
    reader.open(
        file,
        metadata=metadata,
        buffer_size=buffer_size,
        pre_buffer=False,
        page_checksum_verification=True,
    )
    return reader


def pyarrow_errors() -> tuple[type[Exception], ...]:
    """What pyarrow raises for bad bytes."""
    return pyarrow().ArrowException, OSError, UnicodeDecodeError


def reason_of(error: Exception) -> str:
    return printable(" ".join(str(error).split())[:200].rstrip("."))
