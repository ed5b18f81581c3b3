"""What a format tells the engine about a file.

A `FixedShard`'s records have one size, and a `FramedShard`'s have to be found. A container, such as
npz, is just a list of shards with differently named fields.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from fastload._core.damage import Losses
from fastload._core.schema import Name, Schema
from fastload._core.source import ByteSource, Location
from fastload._kernels.origin import Origin
from fastload._storage.tape import Tape
from fastload._values.arrays import DType, Int64s, Shape
from fastload._values.errors import FormatError


class Field(NamedTuple):
    name: Name
    dtype: DType  # as stored
    shape: Shape
    offset: int  # from the start of its record
    strides: Shape


class Guard(NamedTuple):
    """An integer that every record repeats, such as its own length."""

    field: Field
    value: int
    advice: str


class Record(NamedTuple):
    fields: tuple[Field, ...]
    stride: int  # from one record's start to the next
    size: int  # the bytes that each adds to the file; more than `stride` in Fortran order
    guard: Guard | None = None


@dataclass(slots=True)
class FixedShard:
    source: ByteSource
    record: Record
    offset: int
    count: int | None = None  # None: as many as the source holds
    # Explains a wrong size, given the bytes after `offset`.
    advice: Callable[[int], str] | None = None
    allows_surplus: bool = False
    scalar: bool = False  # one record, which is loaded without a record axis
    first: int = 0  # the number of its first record in the file
    sequel: bytes = b""  # how a surplus starts if it is a second file, which is an error


class Frames(NamedTuple):
    """Records in memory: the i-th is data[starts[i]:ends[i]], and came from place(ids[i])."""

    data: Any
    starts: Int64s
    ends: Int64s
    ids: Int64s
    location: Callable[[int], Location]

    def select(self, which: Any) -> "Frames":
        return Frames(
            self.data, self.starts[which], self.ends[which], self.ids[which], self.location
        )


class Cells(NamedTuple):
    """One column of some records, as stored: `counts[i]` items at byte `positions[i]` of `data`."""

    data: Any
    levels: Sequence[Int64s]  # the offsets of each ragged axis, outermost first
    positions: int | Int64s
    counts: int | Int64s
    varints: bool = False  # `data` is just the items, and they are still encoded so


# The ids of bad records, each with what is wrong.
Problems = list[tuple[int, str]]


class Framing(Protocol):
    """Finds the boundaries of variable-length records."""

    # Whether a record's own checksum vouches for it, even inside a damaged compressed stream.
    checksummed: bool
    # The likely cause of a record that runs past the end.
    why_short: str
    # Distinguishes cached indexes.
    key: str

    def find(self, data: memoryview, ends: Int64s, /) -> tuple[int, int]:
        """Fill `ends`; return the records found, and the bytes that the next needs.

        Those are 0 if it is damaged, and negative if what comes next is for the shard's `Ending`.
        """

    def explain(self, data: memoryview, /) -> tuple[str, type[FormatError]]:
        """Say what is wrong with the damaged record that `data` starts with."""

    def recover(self, tape: Tape, /) -> None:
        """Move from a bad record to the next that can be trusted, or to the end."""

    def open(self, frames: Frames, /) -> tuple[Frames, Problems]:
        """Return the payloads of the intact records."""


class Ending(Protocol):
    """What follows a file's records and belongs to none, such as an end marker."""

    # The least that makes a whole file out of some records.
    marker: bytes

    def finish(self, tape: Tape, location: Location, losses: Losses, /) -> None:
        """Check and pass it. If more records follow, report that and leave the tape at them."""


class Decoder(Protocol):
    """Turns payloads into columns.

    Where records have keys, it also has `key_of(payloads, k) -> str | None`, for error messages.
    """

    columns: Schema
    # The dtype of each column's items in its `Cells`.
    stored: dict[Name, DType]

    @property
    def key(self) -> str:
        """Distinguishes cached indexes, which under "skip" depend on what is decoded."""

    def select(self, names: Sequence[Name], /) -> "Decoder":
        """A decoder of these columns, in this order."""

    def decode(self, payloads: Frames, /) -> tuple[list[Cells], Problems]:
        """Decode the good payloads."""


@dataclass(slots=True)
class FramedShard:
    source: ByteSource
    framing: Framing
    decoder: Decoder | None  # None until it has been inferred
    offset: int = 0
    count: int | None = None  # what a header claims
    # Without a decoder: infer(table, wanted fields, whether to guess) gives the table one, and
    # returns what `format=` would have declared.
    infer: Callable[[Any, Collection[Name] | None, bool], object] | None = None
    ending: Ending | None = None
    promised_by: str = "the header"  # where `count` comes from
    # read_sparsely(origin, buffer, offset) stands for reading a local file from a record's start,
    # but fills only what finding and checking records looks at. It returns whether the next may.
    read_sparsely: Callable[[Origin, memoryview, int], bool] | None = None
    # Whether the end of the file also ends a record, as it does a last line without a newline.
    ends_open: bool = False
    # In a text file: gives the same errors, each with the line of its record.
    with_lines: Callable[[ByteSource, list[FormatError]], list[FormatError]] | None = None


class Unreadable(NamedTuple):
    """A member of a container that is an error only if it is wanted."""

    name: str
    error: FormatError
