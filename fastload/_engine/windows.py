"""Runs of consecutive records as records of their own, which is only a change of description."""

from dataclasses import replace
from itertools import pairwise

from fastload._engine import extent
from fastload._engine.descriptions import Field, Record, Strided
from fastload._engine.reader import Fields, Reader
from fastload._engine.strided import StridedTable


def windows_of(reader: Reader, size: int, step: int) -> Reader:
    tables = [table for table in reader.tables if isinstance(table, StridedTable)]
    if len(tables) < len(reader.tables):
        raise ValueError("windows need records of a fixed size, such as those of a token file")
    bounds = [0, *(sorted({start for t in tables for start in t.starts} - {0}) or [0])]
    new: dict[object, StridedTable] = {t: _windowed(t, bounds, size, step) for t in tables}
    source: Fields = {name: (new[table], field) for name, (table, field) in reader.source().items()}
    return reader.over(source, new_axis=True)


def _windowed(table: StridedTable, bounds: list[int], size: int, step: int) -> StridedTable:
    """Windows over the table's rows. None spans one of `bounds`, which include its shards'."""
    shards: list[Strided] = []
    records = {shard.record: _window(shard.record, size, step) for shard in table.shards}
    for start, stop in pairwise(bounds):
        k, first = table.locate(start) if start < stop else (0, 0)
        whole = table.shards[k]
        part = extent.part_of(whole, first, first + stop - start)
        count = max(0, (stop - start - size) // step + 1)
        shards.append(
            replace(part, input=table.seekable(k), record=records[whole.record], count=count)
        )
    return table.with_shards(shards)


def _window(record: Record, size: int, step: int) -> Record:
    def repeated(field: Field) -> Field:
        return field._replace(shape=(size, *field.shape), strides=(record.stride, *field.strides))

    guard = record.guard and record.guard._replace(field=repeated(record.guard.field))
    return Record(
        tuple(map(repeated, record.fields)), record.stride * step, record.size * size, guard
    )
