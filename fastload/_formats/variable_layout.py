"""Reading a `Layout` whose earlier fields give the sizes of later ones."""

from collections.abc import Sequence

import numpy as np

from fastload._core.schema import Column, Name
from fastload._kernels.sized import Walker
from fastload._storage.tape import Tape
from fastload._tables.shards import Cells, Frames, Problems
from fastload._values.arrays import Int64s, native, offsets_of
from fastload._values.errors import FormatError, LimitError
from fastload._values.layout import Member, Struct

LONGEST = 1 << 31
# Rows of length zero take no bytes in the file, so their number has a limit of its own.
MOST_EMPTY_ROWS = 1 << 20
# The bits of a member's role, as in _kernels/sized.pyx.
GIVES_SIZE, SIGNED, SWAPPED = 1, 2, 4


def _depth(member: Member) -> int:
    """Every axis up to the last variable one is ragged."""
    return max((k + 1 for k, n in enumerate(member.shape) if isinstance(n, str)), default=0)


def _plan(struct: Struct) -> Int64s:
    """For the kernel, each member's size, alignment, role, and the members that size it."""
    numbers = {member.name: k for k, member in enumerate(struct.members)}
    sizes = {name for member in struct.members for name in member.sized_by}
    width = 4 + max(len(member.sized_by) for member in struct.members)
    plan = np.full((len(struct.members), width), -1, np.int64)
    for row, member in zip(plan, struct.members, strict=True):
        role = GIVES_SIZE if member.name in sizes else 0
        role |= SIGNED if member.dtype.kind == "i" else 0
        role |= 0 if member.dtype.isnative else SWAPPED
        entries = [member.unit, member.alignment, role, *(numbers[n] for n in member.sized_by)]
        row[: len(entries)] = entries
    return plan


class VariableRecords:
    """Both the framing and the decoder of such records."""

    checksummed = False
    why_short = (
        'The file is truncated (on_error="skip" reads the whole records), or the Layout is wrong: '
        "check its byte order, and whether it needs align=True for padding."
    )

    def __init__(self, struct: Struct, names: Sequence[Name] | None = None) -> None:
        self.struct = struct
        self.key = repr(struct)
        self.numbers = {member.name: k for k, member in enumerate(struct.members)}
        self.chosen = [struct.members[self.numbers[name]] for name in names or self.numbers]
        self.columns = {
            m.name: Column(native(m.dtype), m.shape[_depth(m) :], _depth(m)) for m in self.chosen
        }
        self.stored = {member.name: member.dtype for member in self.chosen}
        self.plan = _plan(struct)

    def find(self, data: memoryview, ends: Int64s) -> tuple[int, int]:
        return Walker(self.plan, self.struct.alignment).find_records(data, ends)

    def explain(self, data: memoryview) -> tuple[str, type[FormatError]]:
        names = " or ".join(repr(name) for m in self.struct.members for name in m.sized_by)
        return (
            f"{names} is negative, or makes the record longer than the limit of {LONGEST:,} bytes. "
            "The file is damaged, or the Layout doesn't match it (byte order? padding?)."
        ), FormatError

    def recover(self, tape: Tape) -> None:
        tape.skip()  # Nothing marks where the next record starts.

    def open(self, frames: Frames) -> tuple[Frames, Problems]:
        return frames, []

    def select(self, names: Sequence[Name]) -> "VariableRecords":
        return VariableRecords(self.struct, names)

    def decode(self, frames: Frames) -> tuple[list[Cells], Problems]:
        positions, values = np.empty((2, len(self.plan), len(frames.ids)), np.int64)
        walker = Walker(self.plan, self.struct.alignment)
        wrong = walker.find_fields(frames.data, frames.starts, frames.ends, positions, values)
        if wrong >= 0:
            location = frames.location(int(frames.ids[wrong]))
            raise location.error("its size isn't what it was when the file was opened.")
        return [self._cells(member, frames, positions, values) for member in self.chosen], []

    def _cells(self, member: Member, frames: Frames, positions: Int64s, values: Int64s) -> Cells:
        levels: list[Int64s] = []
        rows = np.ones(len(frames.ids), np.int64)
        for length in member.shape[: _depth(member)]:
            each = (
                values[self.numbers[length]]
                if isinstance(length, str)
                else np.full_like(rows, length)
            )
            if levels and rows.sum() > len(frames.data) + MOST_EMPTY_ROWS:
                location = frames.location(int(frames.ids[rows.argmax()]))
                raise location.error(f"{member.name!r} has {rows.max():,} empty rows.", LimitError)
            levels.append(offsets_of(each.repeat(rows) if levels else each))
            rows = rows * each
        counts = rows if levels else 1
        return Cells(frames.data, levels, positions[self.numbers[member.name]], counts)
