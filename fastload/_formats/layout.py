"""Records that a `Layout` describes: an optional header, then fields laid end to end.

The built-in formats with fixed records are Layouts too, and use `strided` and `write_records`.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import BinaryIO

import numpy as np

from fastload._formats.columns import first_of, patch
from fastload._formats.format import Batch, Fit, Format, Reader
from fastload._formats.interleaving import interleave
from fastload._formats.readers.fixed import FixedReader
from fastload._formats.readers.framed import FramedReader
from fastload._formats.variable_layout import VariableRecords
from fastload._storage.probe import Probe
from fastload._tables.measuring import wrong_guard
from fastload._tables.shards import Field, FixedShard, FramedShard, Guard, Record
from fastload._values.arrays import c_strides
from fastload._values.layout import Layout, Struct, struct_of

# The first records, of which one must agree with the very first about its length.
RECORDS_COMPARED = 16


@lru_cache(maxsize=64)
def record_of(struct: Struct, guard: tuple[str, int, str] | None = None) -> Record:
    """`guard` is a member that isn't loaded, the value it must have, and advice if it hasn't."""
    fields = {
        m.name: Field(m.name, m.dtype, m.shape, m.offset, c_strides(m.shape, m.dtype.itemsize))
        for m in struct.members
    }
    checked = guard and Guard(fields.pop(guard[0]), *guard[1:])
    return Record(tuple(fields.values()), struct.size, struct.size, checked)


def confirmed(probe: Probe, shard: FixedShard) -> FixedShard:
    """Refuse a first length that no later record repeats.

    It may be the damaged one, and on_error="skip" would then return rows of the wrong size.
    """
    guard = shard.record.guard
    assert guard
    size = guard.field.dtype.itemsize
    start = shard.offset + guard.field.offset
    others = []
    for row in range(
        1, RECORDS_COMPARED if shard.count is None else min(RECORDS_COMPARED, shard.count)
    ):
        data = probe.glance(size, start + row * shard.record.stride)
        if len(data) < size:
            break
        others.append(np.frombuffer(data, guard.field.dtype)[0])
        if others[-1] == guard.value:
            return shard
    if others:
        raise wrong_guard(shard, 1, others[0])
    return shard


def write_records(file: BinaryIO, struct: Struct, batches: Iterable[Batch]) -> int:
    """Append the batches, and return how many records they had."""
    count = 0
    for batch in batches:
        file.write(interleave(struct, batch).data)
        count += len(next(iter(batch.values())))
    return count


def require_records(count: int) -> None:
    if not count:
        raise ValueError("this format can't hold zero records: the file would be empty")


def format_of(layout: Layout) -> Format:
    record, header = layout._record, layout._header
    reader: Reader
    if record.variable:
        reader = FramedReader(partial(_describe_variable, layout))
    else:
        reader = FixedReader(partial(_describe_fixed, layout))
    is_bare_array = not header.size and not record.variable and len(record.members) == 1
    return Format(
        "layout",
        "",
        partial(_sniff, layout),
        reader,
        partial(_write, layout),
        appends=layout._count is None,
        declared_offset=None if is_bare_array else header.size,
    )


def _claimed_count(layout: Layout, probe: Probe) -> int | None:
    for member in layout._header.members:
        if member.name == layout._count:
            data = probe.header(member.unit, "the header's count", member.offset)
            return int(np.frombuffer(data, member.dtype)[0])
    return None


def _sniff(layout: Layout, probe: Probe) -> Fit:
    if layout._count is None or (probe.size or 0) < layout._header.size:
        return Fit.NO
    size = layout._header.size + (_claimed_count(layout, probe) or 0) * layout._record.size
    return Fit.LIKELY if size == probe.size else Fit.NO


def _read_header(layout: Layout, probe: Probe) -> int | None:
    """Check that the header is all there, and return its count of records, if it has one."""
    size = layout._header.size
    if size and not probe.read(1, size - 1):
        probe.header(size, "the header")
    count = _claimed_count(layout, probe)
    if count is not None and count < 0:
        raise probe.source.error(f"the header's count is {count}. Is its dtype right?", offset=0)
    return count


def _describe_variable(layout: Layout, probe: Probe) -> list[FramedShard]:
    count = _read_header(layout, probe)
    records = VariableRecords(layout._record)
    return [FramedShard(probe.source, records, records, layout._header.size, count)]


def _describe_fixed(layout: Layout, probe: Probe) -> list[FixedShard]:
    count = _read_header(layout, probe)
    struct = layout._record
    advice = _padding_advice(struct, count)
    return [FixedShard(probe.source, record_of(struct), layout._header.size, count, advice)]


def _padding_advice(struct: Struct, count: int | None) -> Callable[[int], str]:
    def advice(present: int) -> str:
        fields = [
            (member.name or "values", member.dtype, member.shape) for member in struct.members
        ]
        padded = struct_of(fields, align=True).size
        fits = present % padded == 0 if count is None else present == count * padded
        if padded == struct.size or not fits:
            return ""
        return f"With C struct padding a record has {padded:,} bytes, which fits: try align=True."

    return advice


def _write(layout: Layout, file: BinaryIO, batches: Iterable[Batch]) -> None:
    """Header fields take their values from the data if it has them, and are zero otherwise."""
    header = layout._header
    own = {member.name for member in layout._record.members}
    first, batches = first_of(batches)
    values: Batch = {m.name: np.zeros((1, *m.shape), m.dtype) for m in header.members}
    given = (values.keys() & first.keys()) - own
    values.update({name: first[name][None] for name in given})
    file.write(interleave(header, values).data if values else bytes(header.size))
    records = ({name: batch[name] for name in batch if name not in given} for batch in batches)
    count = write_records(file, layout._record, records)
    if layout._count:
        patch(file, interleave(header, values | {layout._count: np.array([count])}).tobytes())
    elif not header.size:
        require_records(count)
