"""Columns from Python values, such as a user's function or source gives.

The first values set the types, and a later one must fit them exactly.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from fastload._core.schema import BYTES, TEXT, Column, Columns, Name, Schema, label, type_of
from fastload._values.arrays import Array, DType, native, offsets_of
from fastload._values.exact import exact_array
from fastload._values.ragged import Ragged, as_strings, as_text, concatenated
from fastload._values.tensors import array_of

# One record's values, or one batch's columns, by field. A bare value has the name None.
Values = dict[Name, Any]
# Empty lists show no type, so up to this many records are looked at for one.
MOST_LOOKED_AT = 10_000
# A number may go into a column of its own rank or a higher one, if that leaves its value as it is.
RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
PLAIN = (str, bytes, bytearray, int, float, np.generic, Ragged)


class MisfitError(ValueError):
    """A value can't go into its column. `index` is that of its record, if one is to blame."""

    index: int | None = None


def values_of(result: Any) -> Values:
    """The fields of a record or a batch. Those of an inner dict are named with dots."""
    if isinstance(result, tuple):
        raise MisfitError("a tuple has no field names. Give a dict, or a list for one field.")
    if not isinstance(result, Mapping):
        return {None: _plain(result)}
    values: Values = {}
    for name, value in result.items():
        if not isinstance(name, str):
            raise MisfitError(f"the names of fields must be strings, unlike {name!r:.40}")
        inner = values_of(value) if isinstance(value, Mapping) else {None: _plain(value)}
        for leaf, each in inner.items():
            whole = name if leaf is None else f"{name}.{leaf}"
            if whole in values:
                raise MisfitError(f"two fields would be named {whole!r}")
            values[whole] = each
    if not values:
        raise MisfitError("the dict has no fields")
    return values


def _plain(value: Any) -> Any:
    """A list or an array of our own, since the giver may fill the same one for its next record."""
    if isinstance(value, PLAIN):
        return value
    if isinstance(value, list | tuple | range):
        return list(value)
    if hasattr(value, "as_py"):  # An item of a pyarrow array.
        return value.as_py()
    if not (hasattr(value, "__array__") or hasattr(value, "__array_interface__")):
        return value
    try:
        array = array_of(value.cpu()) if hasattr(value, "detach") else exact_array(value)
    except ValueError as error:
        raise MisfitError(str(error)) from None
    return array.tolist() if array.dtype.kind in "OSUT" else array.copy()


def inferred_schema(records: Iterable[Values], ragged: Collection[Name]) -> Schema:
    """The types that the first records show. Arrays are dense, unless `ragged` names them.

    A `Column` stands for a value whose type is known.
    """
    found: dict[Name, Column | None] = {}
    for record in records:
        found = found or dict.fromkeys(record)
        require_fields(record, found)
        for name, value in record.items():
            try:
                found[name] = found[name] or _type_of(value, name in ragged)
            except ValueError as error:
                raise MisfitError(f"in {_label(name)}, {error}") from None
        if all(found.values()):
            return {name: column for name, column in found.items() if column}
    if not found:
        raise ValueError("there are no records, and the first ones have to show the fields")
    untyped = next(name for name, column in found.items() if not column)
    raise ValueError(
        f"{_label(untyped)} is an empty list in all of the first records, which shows no type. "
        "Give an empty array of the right dtype, and name the field in ragged= of map."
    )


def _type_of(value: Any, is_ragged: bool) -> Column | None:
    if isinstance(value, Column):
        return value
    value = _plain(value)
    if isinstance(value, str):
        return TEXT
    if isinstance(value, bytes | bytearray):
        return BYTES
    if isinstance(value, Ragged):
        return _within_list(type_of(value))
    if isinstance(value, list):
        types = [each for item in value if (each := _type_of(item, False))]
        if not types:
            return None
        # As in numpy, a list of integers and floats is one of floats.
        return _within_list(max(types, key=lambda each: RANKS.get(each.dtype.kind, 0)))
    array = _numbers(value)
    if not is_ragged:
        return Column(native(array.dtype), array.shape)
    if not array.ndim:
        raise ValueError("ragged= expects arrays, but this is one number")
    return Column(native(array.dtype), array.shape[1:], 1)


def _within_list(column: Column) -> Column:
    return column._replace(depth=column.depth + 1)


def require_fields(values: Values, schema: Collection[Name]) -> None:
    if values.keys() != set(schema):
        has, had = (
            "no dict" if None in each else f"the fields {list(each)}" for each in (values, schema)
        )
        raise MisfitError(f"it has {has}, but the first record has {had}")


def require_count(values: Any, count: int) -> None:
    """A batch's column must have a row for each record."""
    if not (isinstance(values, list | Ragged) or _has_rows(values)):
        raise MisfitError(f"a batch needs a list or an array for each field, not {values!r:.60}")
    if len(values) != count:
        raise MisfitError(f"the batch that starts there has {count:,} rows, not {len(values):,}")


def from_records(records: Sequence[Values], schema: Schema) -> Columns:
    return {
        name: column_of([record[name] for record in records], name, column)
        for name, column in schema.items()
    }


def column_of(values: Any, name: Name, column: Column) -> Any:
    """One field of some records, from a list of its values, an array or a `Ragged`."""
    if isinstance(values, Ragged) and type_of(values) == column:
        return values
    try:
        return _built(values, column)
    except ValueError as error:
        problem = error
    # Only now is it worth going through the records, to find the one to blame.
    parts = []
    for index, value in enumerate(values):
        try:
            parts.append(_built([value], column))
        except ValueError as error:
            misfit = MisfitError(f"{_label(name)} is {column} in the first records, but {error}")
            misfit.index = index
            raise misfit from None
    if not parts:
        raise MisfitError(f"in {_label(name)}, {problem}")
    # Each value fits, and they only had no type in common.
    return concatenated(parts)


def _built(values: Any, column: Column) -> Any:
    if column.depth == 1 and column.is_bytes:
        return _strings(values, column)
    if not column.depth:
        return _dense(values, column)
    rows = [each if type(each) in (list, np.ndarray) else _plain(each) for each in values]
    _require(rows, "a list", lambda row: isinstance(row, list | Ragged) or _has_rows(row))
    offsets = offsets_of(np.fromiter(map(len, rows), np.int64, len(rows)))
    inner = column._replace(depth=column.depth - 1)
    if rows and not inner.depth and all(isinstance(row, np.ndarray) for row in rows):
        return Ragged._trusted(np.concatenate([_dense(row, inner) for row in rows]), offsets)
    return Ragged._trusted(_built(list(chain.from_iterable(rows)), inner), offsets)


def _has_rows(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim > 0


def _strings(values: Any, column: Column) -> Ragged:
    if column.is_text:
        _require(values, "a str", lambda value: isinstance(value, str))
        strings: Ragged = as_text(list(values))
    else:
        _require(values, "bytes", lambda value: isinstance(value, bytes | bytearray))
        strings = as_strings(list(values))
    # Like every other result, it can be written to.
    return strings._trusted(strings.values.copy(), strings.offsets)


def _require(values: Any, wanted: str, fits: Callable[[Any], bool]) -> None:
    for value in values:
        if not fits(value):
            raise ValueError(f"{value!r:.60} is not {wanted}")


def _dense(values: Any, column: Column) -> Array:
    if not len(values):
        return np.empty((0, *column.shape), column.dtype)
    array = _numbers(list(values) if isinstance(values, Ragged) else values)
    if array.shape[1:] != column.shape:
        raise ValueError(
            f"this value has the shape {array.shape[1:]}. If the length varies, give a list, or "
            "name the field in ragged= of map."
        )
    return _exactly(array, column.dtype)


def _numbers(values: Any) -> Array:
    array = exact_array(values)
    if array.dtype.kind in "OSUT":
        shown = values[0] if isinstance(values, list) else values
        raise ValueError(
            f"{shown!r:.60} is a {type(shown).__name__}, where a number or an array is needed"
        )
    return array


def _exactly(array: Array, dtype: DType) -> Array:
    if array.dtype == dtype:
        return array
    given, wanted = array.dtype.kind, dtype.kind
    are_numbers = given in RANKS and wanted in RANKS
    if not (RANKS[given] <= RANKS[wanted] if are_numbers else given == wanted != "V"):
        raise ValueError(f"this value is {array.dtype}. Give every record the same type.")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        back = converted if given == "c" else converted.real
        # Either comparison alone would miss an integer that wraps or is rounded.
        is_same = (converted == array) & (back.astype(array.dtype) == array)
    if (changed := ~is_same & (array == array)).any():
        raise ValueError(f"{array[changed][0]} doesn't fit that. Give every record the same type.")
    return converted


def _label(name: Name) -> str:
    return "the result" if name is None else label(name)
