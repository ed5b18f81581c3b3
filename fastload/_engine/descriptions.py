"""What a format tells the engine about a file.

`Strided` records have one size, and `Framed` ones have to be found. A container, such as npz, is
just a list of descriptions with differently named fields.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, Protocol

from fastload._io.inputs import Input
from fastload._io.tape import Tape
from fastload._values.arrays import Bytes, DType, Int64s, Shape
from fastload._values.errors import FormatError

# A file that holds one unnamed array has the single field None.
Name = str | None


class Column(NamedTuple):
    """A field as the user gets it, unless they convert it."""

    dtype: DType
    shape: Shape = ()  # of one item
    depth: int = 0  # the ragged axes around the items; a string's bytes are one
    is_bytes: bool = False

    @property
    def schema(self) -> tuple[Any, tuple[int | None, ...]]:
        axes = (None,) * (self.depth - self.is_bytes) + self.shape
        return bytes if self.is_bytes else self.dtype, axes

    @property
    def least_size(self) -> int:
        """The bytes that a record takes, or for a ragged one, those of its offset."""
        return 8 if self.depth else self.dtype.itemsize * prod(self.shape)

    def __str__(self) -> str:
        return f"{'bytes' if self.is_bytes else self.dtype} {self.schema[1]}"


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
class Strided:
    input: Input
    record: Record
    offset: int
    count: int | None = None  # None: as many as the input holds
    # Explains a wrong size, given the bytes after `offset`.
    advice: Callable[[int], str] | None = None
    allows_surplus: bool = False
    scalar: bool = False  # one record, which is loaded without a record axis
    first: int = 0  # the number of its first record in the file


class Place(NamedTuple):
    input: Input
    record: int
    offset: int

    def error(self, problem: str, kind: type[FormatError] = FormatError) -> FormatError:
        return self.input.error(problem, self.record, self.offset, kind)


class Frames(NamedTuple):
    """Records in memory: the i-th is data[starts[i]:ends[i]], and came from place(ids[i])."""

    data: Any
    starts: Int64s
    ends: Int64s
    ids: Int64s
    place: Callable[[int], Place]

    def select(self, which: Any) -> "Frames":
        return Frames(self.data, self.starts[which], self.ends[which], self.ids[which], self.place)


class Cells(NamedTuple):
    """One column of some records, as stored: `counts[i]` items at byte `positions[i]` of `data`."""

    data: Any
    dtype: DType
    levels: Sequence[Int64s]  # the offsets of each ragged axis, outermost first
    positions: int | Int64s
    counts: int | Int64s
    # Whether `data` is just the items, and may be kept as the result.
    spare: bool = False
    # If `data` is packed: unpack(data, bytes) fills in all the items.
    unpack: Callable[[Any, Bytes], None] | None = None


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
        """Fill `ends`; return the records found, and the bytes the next needs (0: damaged)."""

    def explain(self, data: memoryview, /) -> tuple[str, type[FormatError]]:
        """Say what is wrong with the damaged record that `data` starts with."""

    def recover(self, tape: Tape, /) -> None:
        """Move from a bad record to the next that can be trusted, or to the end."""

    def open(self, frames: Frames, /) -> tuple[Frames, Problems]:
        """Return the payloads of the intact records."""


class Decoder(Protocol):
    """Turns payloads into columns."""

    columns: dict[Name, Column]

    @property
    def key(self) -> str:
        """Distinguishes cached indexes, which under "skip" depend on what is decoded."""

    def select(self, names: Sequence[Name], /) -> "Decoder":
        """A decoder of these columns, in this order."""

    def decode(self, payloads: Frames, /) -> tuple[list[Cells], Problems]:
        """Decode the good payloads."""


@dataclass(slots=True)
class Framed:
    input: Input
    framing: Framing
    decoder: Decoder | None  # None until it has been inferred
    offset: int = 0
    count: int | None = None  # what a header claims


class Unreadable(NamedTuple):
    """A member of a container that is an error only if it is wanted."""

    name: str
    error: FormatError


Description = Strided | Framed | Unreadable
