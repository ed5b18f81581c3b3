"""Making arrays of what users pass, without the changes of value that numpy allows in silence."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastload._values.arrays import Array, DType
from fastload._values.floats import is_float

# Every integer up to this size is exact as a float64.
LARGEST_EXACT = 2**53


def exact_array(values: Any) -> Array:
    """As `np.asarray`, but missing values and mixed types are a `ValueError`."""
    if type(values) is np.ndarray:
        return values
    if hasattr(values, "columns"):
        _require_one_type(values)
    _require_complete(values)
    if not isinstance(values, list | tuple):
        return np.asarray(values)
    if any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, values))):
        for row in values:
            _require_complete(row)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError("rows of different lengths need a Ragged(values, offsets)") from error
    if array.dtype.kind in "SU":
        _require_strings(values, array)
    elif array.dtype.kind in "fc" and (abs(array) >= np.float64(LARGEST_EXACT)).any():
        for item in _items(values):
            if isinstance(item, int) and item != float(item):
                raise ValueError(
                    f"the numbers have no common type but {array.dtype}, which would round {item}"
                )
    return array


def _require_complete(values: Any) -> None:
    """numpy shows what lies under a mask, and makes floats of integers that have a null."""
    nulls = getattr(values, "null_count", 0)  # pyarrow has a number, and polars a method.
    if callable(nulls):
        nulls = 0 if hasattr(values, "columns") else nulls()
    # pandas marks nulls apart from the values only in its own dtypes.
    if hasattr(values, "isna") and not isinstance(getattr(values, "dtype", None), np.dtype | None):
        nulls = values.isna().sum()
    if isinstance(values, np.ma.MaskedArray):
        nulls = np.count_nonzero(values.mask)
    if nulls:
        raise ValueError(
            f"{nulls:,} of the values are null or masked, which an array can't show. Replace them "
            "first, with fill_null, fillna or filled, or leave those rows out."
        )


def _require_one_type(table: Any) -> None:
    """As one array, a table's columns would all be cast to a common type."""
    if hasattr(table, "column_names"):
        columns = table.columns
    else:
        columns = [table[name] for name in table.columns]
    if len({exact_array(column).dtype for column in columns}) > 1:
        raise ValueError("the table's columns differ in type; give them as a dict of arrays")


def _require_strings(values: Any, array: Array) -> None:
    for item, kept in zip(_items(values), array.ravel().tolist(), strict=True):
        if item != kept:
            raise ValueError(
                f"in an array of {array.dtype}, {item!r:.80} would become {kept!r:.80}"
            )


def _items(values: Any) -> Iterator[Any]:
    """The Python scalars of nested lists and arrays."""
    if isinstance(values, list | tuple):
        for each in values:
            yield from _items(each)
    elif hasattr(values, "__array__"):
        yield from np.asarray(values).ravel().tolist()
    else:
        yield values


def fitted(what: str, value: Any, dtype: DType) -> Array:
    """A few values as `dtype`. Floats may be rounded; nothing may wrap, overflow or be cut."""
    given = exact_array(value)
    problem = ValueError(f"{what} {value!r:.80} doesn't fit {dtype}")
    if given.dtype.kind == "c" and dtype.kind != "c":
        raise problem
    try:
        with np.errstate(all="ignore"):
            stored = given.astype(dtype)
    except (OverflowError, TypeError, ValueError):
        raise problem from None
    if is_float(dtype) or dtype.kind == "c":
        before, after = given.astype(complex), stored.astype(complex)
        changed = (np.isfinite(before) != np.isfinite(after)) | (
            np.isnan(before) != np.isnan(after)
        )
    elif dtype.kind in "biu":
        changed = stored.astype(object) != given.astype(object)
    elif dtype.kind in "SU" and given.dtype.kind in "SU":
        changed = np.char.str_len(stored) != np.char.str_len(given)
    elif dtype.kind == given.dtype.kind:
        changed = (stored != given) & (given == given)  # NaT isn't equal to itself.
    else:
        return stored
    if np.any(changed):
        raise problem
    return stored
