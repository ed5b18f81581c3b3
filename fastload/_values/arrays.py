"""Names for numpy's types, and the checks that several public functions share."""

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload._values.floats import NARROW_FLOATS, float_dtype
from fastload._values.tensors import array_of, mark_changed, torch_name

Array = NDArray[Any]
Int64s = NDArray[np.int64]
Bytes = NDArray[np.uint8]
DType = np.dtype[Any]
Shape = tuple[int, ...]

BYTE: DType = np.dtype(np.uint8)


def as_dtype(value: Any) -> DType:
    if type(value).__module__ == "torch":
        value = torch_name(value)
    if isinstance(value, str) and value in NARROW_FLOATS:
        return float_dtype(value)
    try:
        dtype: DType = np.dtype(value)
    except (TypeError, SyntaxError) as error:
        raise ValueError(f"{value!r} is not a dtype") from error
    if value is None or dtype.hasobject:
        raise ValueError(f"{value!r} is not a dtype that a file can hold")
    return flattened(dtype)


def flattened(dtype: DType) -> DType:
    """A subarray of subarrays as one subarray with all their axes."""
    while dtype.base.shape:
        dtype = np.dtype((dtype.base.base, dtype.shape + dtype.base.shape))
    return dtype


def native(dtype: DType) -> DType:
    return dtype if dtype.isnative and not dtype.names else dtype.newbyteorder("=")


def members_of(struct: DType) -> list[tuple[str, DType, int]]:
    """The name, dtype and offset of each member of a structured dtype."""
    fields: Any = struct.fields
    return [(name, flattened(fields[name][0]), fields[name][1]) for name in struct.names or ()]


def whole_number(name: str, value: Any, least: int = 0, most: int | None = None) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    if most is not None and value > most:
        raise ValueError(f"{name} must be at most {most:,}, not {value:,}")
    return operator.index(value)


def c_strides(shape: Shape, itemsize: int) -> Shape:
    strides = []
    for length in reversed(shape):
        strides.append(itemsize)
        itemsize *= length
    return tuple(reversed(strides))


def raw_bytes(array: Array) -> Bytes:
    """The array's bytes in C order. They are a view if it is contiguous."""
    if not array.nbytes:
        return np.empty(0, BYTE)
    return np.ascontiguousarray(array).reshape(-1).view(BYTE)


def offsets_of(lengths: Array) -> Int64s:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def row_array(rows: range | Int64s) -> Int64s:
    if isinstance(rows, range):
        # numpy works a length out in floating point, which is only exact for a step of 1.
        if rows.step == 1:
            return np.arange(rows.start, rows.stop, dtype=np.int64)
        return np.arange(len(rows), dtype=np.int64) * rows.step + rows.start
    return rows


def one_row(key: Any, count: int) -> int:
    row = operator.index(key)
    if not -count <= row < count:
        raise IndexError(f"row {row} is out of range for {count:,} records")
    return row % count


def is_one_row(key: Any) -> bool:
    return hasattr(key, "__index__") and getattr(key, "ndim", 0) == 0


def select_rows(key: Any, count: int) -> range | Int64s:
    """The rows that numpy would take for a slice, an integer array or a mask."""
    if isinstance(key, slice):
        rows = range(count)[key]
        return rows if len(rows) > 1 else range(rows.start, rows.start + len(rows))
    if isinstance(key, tuple | str):
        raise ValueError(
            f"rows are a slice, a list or an array, not {key!r:.40}. Give a range as slice(a, b), "
            "and choose columns with fields=."
        )
    numbers = np.asarray(key)
    if numbers.dtype == np.int64 and numbers.ndim == 1 and numbers.flags.carray and numbers.size:
        # Seen as unsigned, a negative row is huge, so one pass settles the usual case.
        unsigned = numbers.view(np.uint64)
        if unsigned.item(unsigned.argmax()) < count:
            return numbers
    if numbers.dtype == bool and numbers.ndim == 1:
        if len(numbers) != count:
            raise IndexError(f"a mask of {len(numbers):,} doesn't fit {count:,} records")
        numbers = np.flatnonzero(numbers)
    if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
        raise ValueError(
            "rows are a slice or a one-dimensional array of integers, "
            f"not {numbers.dtype} of shape {numbers.shape}"
            + (". To filter, select by a mask: ds.select(ds.map(f)[:])." if callable(key) else "")
        )
    if not numbers.size:
        return range(0)
    lowest = numbers.min()
    one_row(lowest, count)
    one_row(numbers.max(), count)
    numbers = np.require(numbers, np.int64, ["C", "A"])
    return np.where(numbers < 0, numbers + count, numbers) if lowest < 0 else numbers


def writable_array(out: Any) -> Array:
    """`out` as an array that is safe to fill. A CPU torch tensor shares its memory."""
    array = out
    if hasattr(out, "detach"):
        try:
            array = array_of(out)
        except (TypeError, RuntimeError) as error:
            raise ValueError(f"out must be a CPU tensor that numpy can view: {error}") from error
    if not isinstance(array, np.ndarray):
        raise ValueError(f"out must be a numpy array or a CPU tensor, not {type(out).__name__}")
    if not array.flags.writeable:
        raise ValueError("out is read-only")
    reach = array.itemsize
    axes = (
        () if array.flags.c_contiguous else zip(map(abs, array.strides), array.shape, strict=True)
    )
    for stride, length in sorted(axes):
        if length > 1 and stride < reach and array.size:
            raise ValueError("out overlaps itself, so its elements can't all be written")
        reach += stride * (length - 1)
    if array is not out:
        mark_changed(out)
    return np.asarray(array)
