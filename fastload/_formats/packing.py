"""Interleaving columns into the bytes of a struct's records, fixed or variable."""

import numpy as np

from fastload._core.schema import label
from fastload._formats.columns import cast, dense, require_fields
from fastload._formats.format import Batch
from fastload._values.arrays import BYTE, Array, Bytes, Int64s, offsets_of, raw_bytes
from fastload._values.layout import Member, Struct
from fastload._values.ragged import unnest
from fastload._values.runs import put_runs


def pack(struct: Struct, batch: Batch) -> Bytes:
    """A size field that the batch lacks is filled in from the field that it sizes."""
    batch = dict(batch)
    sizes = {name for member in struct.members for name in member.sized_by}
    require_fields(batch | dict.fromkeys(sizes), [member.name for member in struct.members])
    # The fields that are sized come first, since they may be what tells the sizes.
    runs = {m: _variable(m, batch) for m in struct.members if m.sized_by}
    runs |= {m: _fixed(m, batch) for m in struct.members if not m.sized_by}

    ends = np.zeros(len(runs[struct.members[0]][1]) - 1, np.int64)
    starts = {}
    for member in struct.members:
        starts[member] = ends + -ends % member.alignment if struct.variable else member.offset
        ends = starts[member] + np.diff(runs[member][1])
    records = offsets_of(
        ends + -ends % struct.alignment if struct.variable else ends * 0 + struct.size
    )
    packed = np.zeros(records[-1], BYTE)
    for member, (data, offsets) in runs.items():
        put_runs(packed, records[:-1] + starts[member], data, offsets)
    return packed


def _fixed(member: Member, batch: Batch) -> tuple[Bytes, Int64s]:
    values = dense(batch, member.name)
    if values.shape[1:] != member.shape or not values.ndim:
        raise _wrong_shape(member, values.shape[1:])
    offsets = np.arange(len(values) + 1, dtype=np.int64) * member.unit
    return raw_bytes(cast(values, member.dtype, member.name)), offsets


def _variable(member: Member, batch: Batch) -> tuple[Bytes, Int64s]:
    levels, values, _ = unnest(batch[member.name])
    found = (None,) * len(levels) + values.shape[1:]
    if len(found) != len(member.shape):
        raise _wrong_shape(member, found)
    # Each record's first row at the current depth, then the end.
    bounds = np.arange(len(batch[member.name]) + 1, dtype=np.int64)
    for axis, length in enumerate(member.shape):
        rows = np.diff(bounds)
        each: Array = np.diff(levels[axis]) if axis < len(levels) else np.array([found[axis]])
        if isinstance(length, str) and length not in batch:
            batch[length] = np.zeros(len(rows), np.int64)
            batch[length][rows > 0] = each[bounds[:-1][rows > 0]] if axis < len(levels) else each
        wanted = dense(batch, length, 1) if isinstance(length, str) else np.full(len(rows), length)
        if (each != (wanted.repeat(rows) if axis < len(levels) else wanted)).any():
            raise ValueError(f"axis {axis} of {label(member.name)} doesn't always equal {length!r}")
        bounds = levels[axis][bounds] if axis < len(levels) else bounds * each
    return raw_bytes(cast(values, member.dtype, member.name)), bounds * member.dtype.itemsize


def _wrong_shape(member: Member, found: tuple[int | None, ...]) -> ValueError:
    return ValueError(
        f"records of {label(member.name)} must have shape {member.shape}, not {found}"
    )
