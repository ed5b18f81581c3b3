"""Writing batches as an Arrow file or as Parquet, through pyarrow.

A field is a column of the same name, dots and all, so that it is read back as it was written.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from fastload._core.schema import Name, label, type_of
from fastload._formats.arrow.leaves import leaves_of
from fastload._formats.columns import first_of
from fastload._formats.format import Batch
from fastload._values.extras import pyarrow
from fastload._values.ragged import Ragged

# Small batches are joined up to this many bytes, since each record batch or row group has a cost.
RECORD_BATCH_SIZE = 8 << 20
ROW_GROUP_SIZE = 32 << 20
# They are also joined this many at a time, as each takes memory beyond its values.
MOST_APART = 1024


def write_arrow(file: BinaryIO, batches: Iterable[Batch]) -> None:
    schema, tables = _tables(batches, RECORD_BATCH_SIZE)
    with pyarrow().ipc.new_file(file, schema) as writer:
        for table in tables:
            writer.write_table(table)


def write_parquet(file: BinaryIO, batches: Iterable[Batch]) -> None:
    schema, tables = _tables(batches, ROW_GROUP_SIZE)
    from pyarrow import parquet

    for name, leaf in leaves_of(schema).items():
        if leaf.column.dtype == "M8[s]":
            raise ValueError(
                f"{label(name)} counts seconds, which Parquet can't; use datetime64[ms]"
            )
    with parquet.ParquetWriter(file, schema, write_page_checksum=True) as writer:
        for table in tables:
            writer.write_table(table, max(1, table.num_rows))


def _tables(batches: Iterable[Batch], size: int) -> tuple[Any, Iterator[Any]]:
    """The schema, and the batches as tables of one chunk and about `size` bytes."""
    first, batches = first_of(batches)
    schema = _record_batch(first, list(first)).schema
    return schema, _joined((_record_batch(batch, list(first)) for batch in batches), schema, size)


def _joined(batches: Iterable[Any], schema: Any, size: int) -> Iterator[Any]:
    pa = pyarrow()
    waiting, held = [], 0
    for batch in batches:
        if batch.schema != schema:
            raise ValueError("a batch differs from the first in which strings are bytes and text")
        waiting.append(batch)
        held += batch.nbytes
        if held >= size:
            yield pa.Table.from_batches(waiting, schema).combine_chunks()
            waiting, held = [], 0
        elif len(waiting) >= MOST_APART:
            waiting = pa.Table.from_batches(waiting, schema).combine_chunks().to_batches()
    if waiting:
        yield pa.Table.from_batches(waiting, schema).combine_chunks()


def _record_batch(batch: Batch, names: list[Name]) -> Any:
    if None in batch:
        raise ValueError('this format holds named columns: save a dict, such as {"data": array}')
    return pyarrow().record_batch([_array(name, batch[name]) for name in names], names)


def _array(name: Name, column: Any) -> Any:
    """A copy, since the caller may fill the same memory with its next batch."""
    pa = pyarrow()
    with suppress(pa.ArrowException):
        array = Ragged(column, [0, len(column)]).to_arrow().values
        (leaf,) = leaves_of(pa.schema([("column", array.type)])).values()
        wanted = type_of(column)
        # numpy's own strings have no equal in Arrow, and come back as Strings or Text.
        if not leaf.problem and (leaf.column == wanted or wanted.dtype.kind in "SU"):
            return pa.concat_arrays([array])
    raise ValueError(f"{label(name)} is {type_of(column)}, which Arrow and Parquet can't hold")
