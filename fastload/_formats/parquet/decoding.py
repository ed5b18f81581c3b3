"""Having pyarrow decode some fields of one row group, a piece at a time."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from fastload._core.options import Settings
from fastload._core.schema import Columns, label
from fastload._core.source import Location, Seekable, new_buffer
from fastload._formats.arrow.arrays import column_of
from fastload._formats.parquet.footer import open_reader, pyarrow_errors, reason_of
from fastload._formats.parquet.shards import Shard, decoded_size
from fastload._kernels.executor import checkpoint, for_each
from fastload._kernels.memory import Recycler
from fastload._kernels.pages import Page
from fastload._storage.ranges import read_ranges
from fastload._tables.fetch import FetchedSpans
from fastload._values.arrays import Array, Int64s
from fastload._values.errors import FormatError, LimitError
from fastload._values.extras import pyarrow

# A piece has about this many bytes.
PIECE_SIZE = 8 << 20
# The footer understates strings that come from a dictionary, so the rows are bounded too.
MOST_ROWS = 1 << 16
# Above this many rows, a dictionary's header is read for strings that take so few bytes each.
FEW_ROWS, FEW_BYTES = 4096, 256
HEADER_SIZE = 64
# Chunks that come to no more than this are read whole. Larger ones are read through a buffer each.
LARGEST_WHOLE = 16 << 20
LEAST_BUFFER = 64 << 10
LARGEST_UNSHARED = 16 << 20


class RowGroup:
    """Some fields of one row group."""

    def __init__(
        self, shard: Shard, group: int, names: Sequence[str], recycler: Recycler | None = None
    ) -> None:
        self.shard, self.group, self.recycler = shard, group, recycler or Recycler(0)
        self.fields = {name: shard.fields[name] for name in names}
        self.count = len(shard.footer.rows(group))
        self._entry, self._chunks = shard.footer.entry(group)
        sizes, values = self._inflated_sizes(), self._chunks["values"]
        self.size = decoded_size([*self.fields.values()], self.count, sizes, values)
        piece_count = max(1, round(self.size / PIECE_SIZE), -(-self.count // MOST_ROWS))
        self.piece_length = -(-self.count // piece_count)

    def pieces(self, settings: Settings, threads: int = 1, first: int = 0) -> Iterator[Columns]:
        """The columns of each piece from number `first` on. Those before it are passed over."""
        # Small groups are many, and threads take one each. They share the columns of a large one.
        shares = self._shared_out(threads if self.size > LARGEST_UNSHARED else 1)
        readers = [(names, self._batches(names)) for names in shares]

        def decode(start: int, reader: tuple[list[str], Iterator[Any]], _: object) -> Columns:
            names, batches = reader
            batch = next(batches)
            if start + self.piece_length >= self.count:
                next(batches, None)  # This frees its buffers.
            if start < first * self.piece_length:
                return {}
            location = partial(self._location, start)
            return {k: column_of(batch, self.fields[k].leaf, settings, location) for k in names}

        for start in range(0, self.count, self.piece_length):
            parts = for_each(readers, partial(decode, start), len(readers))
            if start >= first * self.piece_length:
                yield {name: column for part in parts for name, column in part.items()}

    def check(self, with_text: bool) -> None:
        """Decode everything and keep nothing. A null is no fault here."""
        for _ in self._batches(list(self.fields), validate=with_text):
            checkpoint()

    def _inflated_sizes(self) -> Array:
        """A long string that every record repeats, such as a prompt, is stored only once."""
        sizes, values = self._chunks["inflated_size"].astype(float), self._chunks["values"]
        strings = [each for each in self.fields.values() if each.leaf.column.is_bytes]
        small = [k for each in strings for k in each.columns if sizes[k] < FEW_BYTES * values[k]]
        if self.count <= FEW_ROWS or not small:
            return sizes
        chunks = self._chunks[small]
        chunks["size"] = chunks["size"].clip(max=HEADER_SIZE)
        heads = _File(self.shard.footer.source, chunks, self.recycler)
        for k, chunk in zip(small, chunks, strict=True):
            heads.seek(int(chunk["start"]))
            page = Page(heads.read(int(chunk["size"])))
            if page.size and page.is_dictionary and page.count:
                sizes[k] = max(sizes[k], page.inflated_size / page.count * values[k])
        return sizes

    def _shared_out(self, threads: int) -> list[list[str]]:
        by_column: dict[str, list[str]] = {}
        for name, field in self.fields.items():
            by_column.setdefault(field.leaf.path[0], []).append(name)
        lists = list(by_column.values())
        return [
            [name for names in lists[k::threads] for name in names]
            for k in range(min(threads, len(lists)))
        ]

    def _location(self, start: int, row: int) -> Location:
        return self.shard.location(self.group, start + row)

    def _batches(self, names: list[str], validate: bool = False) -> Iterator[Any]:
        numbers = sorted({k for name in names for k in self.fields[name].columns})
        file = _File(self.shard.footer.source, self._chunks[numbers], self.recycler)
        metadata = self.shard.footer.metadata(self._entry)
        done = 0
        try:
            reader = open_reader(file, metadata, file.buffer_size)
            batches = reader.iter_batches(self.piece_length, [0], numbers, use_threads=False)
            while done < self.count:
                batch = next(batches, None)
                if batch is None or len(batch) != min(self.piece_length, self.count - done):
                    raise OSError("it has fewer rows than the footer says")
                if validate:
                    batch.validate(full=True)
                yield batch
                done += len(batch)
        except MemoryError:
            problem = f"row group {self.group} needs more memory than this process can have."
            raise self.shard.location(self.group, done).error(problem, LimitError) from None
        except pyarrow_errors() as error:
            if file.failure:
                raise file.failure from None
            raise self._blamed(names, done, validate, error) from None

    def _blamed(self, names: list[str], row: int, validate: bool, error: Exception) -> FormatError:
        # pyarrow doesn't say which column it was.
        if len(names) > 1:
            try:
                for name in names:
                    for _ in self._batches([name], validate):
                        checkpoint()
            except FormatError as precise:
                return precise
        rows = self.shard.footer.rows(self.group)
        last = min(rows.start + row + self.piece_length, rows.stop) - 1
        what = label(names[0]) if len(names) == 1 else "a field"
        return self.shard.location(self.group, row).error(
            f"{what} can't be decoded, here or up to record {last:,} in row group {self.group}: "
            f'{reason_of(error)}. The file is damaged; on_error="skip" reads the other row groups.'
        )


class _File:
    """A byte source as the file object that pyarrow reads some column chunks from."""

    closed = False
    # pyarrow would report a failed read as it does damage.
    failure: BaseException | None = None

    def __init__(self, source: Seekable, chunks: Array, recycler: Recycler) -> None:
        self.source, self.position = source, 0
        self.buffer_size = 0
        self.starts: list[int] = []
        self.fetched: list[Array] = []
        if chunks["size"].sum() > LARGEST_WHOLE:
            remote_share = LARGEST_WHOLE // len(chunks) if source.in_flight > 1 else 0
            self.buffer_size = max(LEAST_BUFFER, remote_share)
        elif len(chunks):
            self._fetch(chunks["start"], chunks["start"] + chunks["size"], recycler)

    def _fetch(self, starts: Int64s, stops: Int64s, recycler: Recycler) -> None:
        """Neighbouring chunks share a read, and the reads are under way at once."""
        spans = np.array([np.zeros_like(starts), starts, stops])
        fetched = FetchedSpans(spans, self.source.widest_gap, recycler)
        read_ranges([self.source], fetched.inventory.spans, fetched.data)
        for _, start, stop, place in fetched.inventory.spans.T.tolist():
            self.starts.append(start)
            self.fetched.append(fetched.data[place : place + stop - start])

    def seek(self, offset: int, whence: int = 0) -> None:
        self.position = offset + (0, self.position, self.source.size)[whence]

    def tell(self) -> int:
        return self.position

    def read(self, size: int) -> Any:
        start = self.position
        size = max(0, min(size, self.source.size - start))
        self.position += size
        k = bisect_right(self.starts, start) - 1
        if k >= 0 and start + size <= self.starts[k] + len(self.fetched[k]):
            return self.fetched[k][start - self.starts[k] :][:size].data
        try:
            self.source.read_at(buffer := new_buffer(size), start)
        except BaseException as error:
            self.failure = error
            raise
        return buffer

    def read_buffer(self, size: int) -> Any:
        return pyarrow().py_buffer(self.read(size))

    def close(self) -> None:
        pass
