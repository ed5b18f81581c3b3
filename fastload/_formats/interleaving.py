"""Interleaving columns into the bytes of a struct's records, fixed or variable."""

from typing import NamedTuple

import numpy as np

from fastload._core.schema import label
from fastload._formats.columns import cast, dense, require_fields
from fastload._formats.format import Batch
from fastload._values.arrays import BYTE, Array, Bytes, Int64s, offsets_of, raw_bytes
from fastload._values.layout import Member, Struct
from fastload._values.ragged import unnest
from fastload._values.runs import put_runs


class MemberBytes(NamedTuple):
    """One member's bytes for all the records, and where each record's start."""

    data: Bytes
    offsets: Int64s


def interleave(struct: Struct, batch: Batch) -> Bytes:
    """A size field that the batch lacks is filled in from the field that it sizes."""
    batch = dict(batch)
    sizes = {name for member in struct.members for name in member.sized_by}
    require_fields(batch | dict.fromkeys(sizes), [member.name for member in struct.members])
    # The fields that vary come first, since they may be what tells the sizes.
    stored = {m: _variable(m, batch) for m in struct.members if m.sized_by}
    stored |= {m: _fixed(m, batch) for m in struct.members if not m.sized_by}

    starts, record_sizes = _arrange(struct, stored)
    records = offsets_of(record_sizes)
    result = np.zeros(records[-1], BYTE)
    for member, (data, offsets) in stored.items():
        put_runs(result, records[:-1] + starts[member], data, offsets)
    return result


def _arrange(
    struct: Struct, stored: dict[Member, MemberBytes]
) -> tuple[dict[Member, Int64s | int], Int64s]:
    """Where each member starts in each record, and each record's size."""
    count = len(stored[struct.members[0]].offsets) - 1
    if not struct.variable:
        return {m: m.offset for m in struct.members}, np.full(count, struct.size, np.int64)
    starts: dict[Member, Int64s | int] = {}
    ends = np.zeros(count, np.int64)
    for member in struct.members:
        starts[member] = _rounded_up(ends, member.alignment)
        ends = starts[member] + np.diff(stored[member].offsets)
    return starts, _rounded_up(ends, struct.alignment)


def _rounded_up(offsets: Int64s, alignment: int) -> Int64s:
    return offsets + -offsets % alignment


def _fixed(member: Member, batch: Batch) -> MemberBytes:
    values = dense(batch, member.name)
    if values.shape[1:] != member.shape or not values.ndim:
        raise _wrong_shape(member, values.shape[1:])
    offsets = np.arange(len(values) + 1, dtype=np.int64) * member.unit
    return MemberBytes(raw_bytes(cast(values, member.dtype, member.name)), offsets)


def _variable(member: Member, batch: Batch) -> MemberBytes:
    levels, values, _ = unnest(batch[member.name])
    found = (None,) * len(levels) + values.shape[1:]
    if len(found) != len(member.shape):
        raise _wrong_shape(member, found)
    # Each record's first row at the current depth, then the end.
    bounds = np.arange(len(batch[member.name]) + 1, dtype=np.int64)
    for axis, length in enumerate(member.shape):
        rows = np.diff(bounds)  # in each record
        is_ragged = axis < len(levels)
        # The length of each row or, along a dense axis, of all of them.
        lengths: Array = np.diff(levels[axis]) if is_ragged else np.array([found[axis]])
        if isinstance(length, str) and length not in batch:
            filled = rows > 0
            batch[length] = np.zeros(len(rows), np.int64)
            batch[length][filled] = lengths[bounds[:-1][filled]] if is_ragged else lengths
        wanted = dense(batch, length, 1) if isinstance(length, str) else np.full(len(rows), length)
        if is_ragged:
            wanted = wanted.repeat(rows)
        if (lengths != wanted).any():
            raise ValueError(f"axis {axis} of {label(member.name)} doesn't always equal {length!r}")
        bounds = levels[axis][bounds] if is_ragged else bounds * lengths
    return MemberBytes(
        raw_bytes(cast(values, member.dtype, member.name)), bounds * member.dtype.itemsize
    )


def _wrong_shape(member: Member, found: tuple[int | None, ...]) -> ValueError:
    return ValueError(
        f"records of {label(member.name)} must have shape {member.shape}, not {found}"
    )
