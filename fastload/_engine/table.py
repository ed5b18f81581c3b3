"""A table is files of one kind, joined along the record axis. This is what all tables share."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from copy import copy
from itertools import accumulate
from typing import Any, Protocol, Self

import numpy as np

from fastload._engine.descriptions import Column, Name
from fastload._engine.losses import Losses
from fastload._engine.recipes import Output
from fastload._engine.settings import SMALL_JOB, Settings
from fastload._engine.sink import Sink
from fastload._engine.threads import Turn
from fastload._io.inputs import Derived, Input, Seekable
from fastload._io.unpack import unpack
from fastload._kernels.shards import split
from fastload._values.arrays import Array, Int64s, Rows
from fastload._values.errors import FormatError

# The work on a file this small is mostly Python's, and threads would only fight over the GIL.
SMALL_FILE = 128 << 10


class Chunk(Protocol):
    """Consecutive records that have been read from a stream, but not yet decoded."""

    def __len__(self) -> int: ...

    @property
    def fraction(self) -> float:
        """How much of its shard has been read with it, or 0 if that is unknown."""

    def select(self, rows: Int64s, /) -> Self: ...

    def put(self, sink: Sink, fraction: float, turn: Turn, /) -> None: ...


class Table:
    columns: dict[Name, Column]
    outputs: Sequence[Output] = ()
    # The row at which each shard starts, then the total. `index` sets it.
    starts: list[int]
    # The number of records, once it is known.
    count: int | None = None
    # Whether it is one record that is loaded without a record axis.
    scalar = False

    def __init__(self, inputs: list[Input], settings: Settings) -> None:
        self.inputs, self.settings = inputs, settings
        self.losses: list[Losses] = []

    def select(self, outputs: Sequence[Output]) -> Self:
        """The same records, for filling sinks of these outputs."""
        table = copy(self)
        table.outputs = outputs
        return table

    def index(self) -> int:
        """Make every shard's records countable and addressable, and return their number."""
        raise NotImplementedError

    def read(self, rows: Rows, sink: Sink, threads: int | None = None) -> None:
        """Add the given rows to `sink`. The table must have been indexed."""
        raise NotImplementedError

    def chunks(self, shard: int) -> Iterator[Chunk]:
        """Read one shard from front to back."""
        raise NotImplementedError

    def merged(self, chunks: Iterator[tuple[Chunk, float]]) -> Iterator[tuple[Chunk, float]]:
        """The same records in fewer chunks, where that saves work. Each comes with a fraction."""
        return chunks

    def verbatim(self) -> Array | None:
        """The whole of a tiny file's one array, if its bytes need no work."""
        return None

    def record_size(self) -> int:
        """About how many bytes a record takes in memory, unconverted."""
        raise NotImplementedError

    def streams(self) -> bool:
        """Whether rows in ascending order are best reached by reading through the shards."""
        return not all(isinstance(each, Seekable) or each.unpacked for each in self.inputs)

    def scan_threads(self) -> int:
        """The threads for reading through every shard."""
        size = sum(size_on_disk(each) * (1 if each.size else 4) for each in self.inputs)
        return self.settings.threads_for(size if size > SMALL_FILE * len(self.inputs) else 0)

    def read_all(self, sink: Sink) -> None:
        """Add every record to `sink`, in one pass that needs no index."""
        raise NotImplementedError

    def seekable(self, shard: int, limit: int | None = None) -> Seekable:
        """The shard's input, or for a stream, a copy that is made on first use."""
        return unpack(self.inputs[shard], self.settings.cache, limit, damaged=self.settings.skip)

    def make_repeatable(self) -> None:
        """Copy any pipes and file objects, which can be read only once."""
        for k, each in enumerate(self.inputs):
            if not each.repeatable:
                self.seekable(k, self.settings.max_bytes)

    def locate(self, row: int) -> tuple[int, int]:
        """A row's shard, and its number there."""
        shard = bisect_right(self.starts, row) - 1
        return shard, row - self.starts[shard]

    def split(self, rows: Int64s) -> tuple[Int64s, Int64s, list[tuple[int, int, int]]]:
        """The rows as their shards number them, their places in `rows`, and each shard's part."""
        return split(rows, self._start_array, not self.inputs[0].in_memory)

    def set_counts(self, counts: Sequence[int]) -> int:
        starts = [0, *accumulate(counts)]
        if starts[-1] >= 1 << 63:
            raise self.inputs[0].error(f"a count of {starts[-1]:,} records can't be right.")
        self.starts, self._start_array, self.count = starts, np.array(starts, np.int64), starts[-1]
        return self.count

    def close(self) -> None:
        for each in self.inputs:
            each.close()


def require_same(columns: dict[Name, Column], first: Input, others: Any, odd: Input) -> None:
    if others != columns:
        raise disagreement(odd, _spell(others), first, _spell(columns))


def disagreement(odd: Input, has: str, first: Input, wanted: str) -> FormatError:
    return odd.error(
        f"it holds {has}, but {first.path or 'the first source'} holds {wanted}. "
        "Files that are joined must agree; does the glob match too much?"
    )


def _spell(columns: dict[Name, Column]) -> str:
    return ", ".join(
        f"{name}: {column}" if name else str(column) for name, column in columns.items()
    )


def size_on_disk(source: Input) -> int:
    while source.size is None and isinstance(source, Derived):
        source = source.source
    return SMALL_JOB if source.size is None else max(1, source.size)
