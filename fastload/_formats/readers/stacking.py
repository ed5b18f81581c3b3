"""`stack=True`: each file is one record."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

from fastload._core.options import Settings
from fastload._tables.documents import DocumentRows, EachFile
from fastload._tables.fixed import FixedTable
from fastload._tables.shards import Field, FixedShard, Record


def stacked(
    tables: Sequence[FixedTable], settings: Settings
) -> Sequence[FixedTable | DocumentRows]:
    """Dense records if the files have one length, and ragged ones if they don't."""
    for table in tables:
        table.index()
    shards = [shard for table in tables for shard in table.shards]
    if len({shard.scalar for shard in shards}) > 1:
        odd = next(shard for shard in shards if shard.scalar != shards[0].scalar)
        raise odd.source.error("arrays of rank 0 can't be stacked with others.")
    if len({shard.count for shard in shards}) > 1:
        return [DocumentRows(table, EachFile(table)) for table in tables]
    stacks = []
    for record, alike in groupby(shards, attrgetter("record")):
        whole = record if shards[0].scalar else _repeated(record, shards[0].count or 0)
        stacks.append(FixedTable([_one(shard, whole) for shard in alike], settings, alone=False))
    return stacks


def _one(shard: FixedShard, record: Record) -> FixedShard:
    return replace(shard, record=record, count=1, advice=None)


def _repeated(record: Record, count: int) -> Record:
    """`count` records as one."""

    def repeated(field: Field) -> Field:
        return field._replace(shape=(count, *field.shape), strides=(record.stride, *field.strides))

    guard = record.guard and record.guard._replace(field=repeated(record.guard.field))
    size = record.size * count
    return Record(tuple(map(repeated, record.fields)), size, size, guard)
