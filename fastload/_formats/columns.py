"""What writers share: checking a batch's columns, and casting them to what the file stores."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, BinaryIO

import numpy as np

from fastload._core.conversion import Output, is_number
from fastload._core.options import Budget, Settings
from fastload._core.rows import Context
from fastload._core.schema import Name, label
from fastload._formats.format import Batch
from fastload._tables.memory import table_of
from fastload._values.arrays import Array, DType, native, raw_bytes
from fastload._values.errors import CheckError
from fastload._values.ragged import Ragged, unnest


def first_of(batches: Iterable[Batch]) -> tuple[Batch, Iterator[Batch]]:
    """The first batch, and an iterator that still includes it."""
    rest = iter(batches)
    first = next(rest, None)
    if first is None:
        raise ValueError("there is nothing to save: this format needs at least one batch")
    return first, chain([first], rest)


def require_fields(batch: Batch, names: Sequence[Name]) -> None:
    if set(batch) != set(names):
        raise ValueError(f"this format holds {_spell(names)}, but the data is {_spell(batch)}")


def _spell(names: Iterable[Name]) -> str:
    names = list(names)
    return "one unnamed array" if names == [None] else f"the fields {names}"


def dense(batch: Batch, name: Name = None, rank: int | None = None) -> Array:
    column = batch.get(name)
    if column is None:
        require_fields(batch, [name])
    if isinstance(column, Ragged):
        raise ValueError(f"{label(name)} varies in length, which this format can't hold")
    assert isinstance(column, np.ndarray)
    if rank is not None and column.ndim != rank:
        raise ValueError(f"{label(name)} must have {rank} axes here, not the shape {column.shape}")
    return column


def signature_of(column: Any) -> tuple[Any, ...]:
    """What two batches must have in common to be joined."""
    levels, values, is_bytes = unnest(column)
    return native(values.dtype), values.shape[1:], len(levels), is_bytes


def cast(values: Array, dtype: DType, name: Name) -> Array:
    """`values` as `dtype`. Floats may be rounded; no other value may change."""
    if native(values.dtype) == native(dtype):
        return values.astype(dtype, copy=False)
    problem = f"{label(name)} is {values.dtype}, and can't be stored as {native(dtype)}"
    if not (is_number(values.dtype) and is_number(dtype)):
        with np.errstate(all="ignore"):
            stored = values.astype(dtype) if np.can_cast(values.dtype, dtype, "same_kind") else None
        if stored is None or dtype.kind != values.dtype.kind or _differs(stored, values):
            raise ValueError(problem)
        return stored
    table = table_of(values, Settings(threads=1))
    context = Context(Budget(Settings().limit))
    planned = table.plan([Output(name, None, table.columns[None], dtype)])
    try:
        converted: Array = planned.load({}, context)[name]
    except CheckError as error:
        raise ValueError(f"{problem}: it holds {error.value}") from None
    if dtype.kind == "f" and np.isinf(converted).sum() != np.isinf(values).sum():
        raise ValueError(f"{problem}: some values are too large")
    if values.dtype.kind in "iu" and dtype.kind == "f" and _rounds(converted, values):
        raise ValueError(f"{problem}: some of the integers would be rounded")
    return converted.astype(dtype, copy=False)


def _rounds(floats: Array, integers: Array) -> bool:
    # The greatest integers round up to a float that is out of their own range.
    if float(floats.max(initial=0)) > np.iinfo(integers.dtype).max:
        return True
    return not np.array_equal(floats.astype(integers.dtype), integers)


def _differs(stored: Array, values: Array) -> bool:
    # A value that isn't equal to itself is a NaN, and stays one.
    return bool(((stored != values) & (values == values)).any())


def write_array(
    file: BinaryIO, batches: Iterable[Batch], dtype: DType, header: Callable[[int], bytes]
) -> None:
    """One unnamed array in C order, after a `header(count)` whose size doesn't vary."""
    count = 0
    file.write(header(count))
    for batch in batches:
        values = np.atleast_1d(dense(batch))
        file.write(raw_bytes(cast(values, dtype, None)).data)
        count += len(values)
    patch(file, header(count))


def patch(file: BinaryIO, header: bytes, offset: int = 0) -> None:
    """Fill in a header, now that the records after it have been counted."""
    end = file.tell()
    file.seek(offset)
    file.write(header)
    file.seek(end)
