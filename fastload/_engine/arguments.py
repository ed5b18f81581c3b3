"""Checking `fields`, `convert`, `bounds` and `out` against the fields that a source has."""

from collections.abc import Collection, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from fastload._engine.descriptions import Name
from fastload._engine.recipes import Output
from fastload._engine.table import Table
from fastload._io.inputs import Memory
from fastload._values.arrays import Array, writable_array


def chosen_fields(source: Collection[Name], fields: Any) -> list[Name]:
    if fields is None:
        return list(source)
    names = (
        list(fields) if hasattr(fields, "__iter__") and not isinstance(fields, str) else [fields]
    )
    _require_known("fields", names, source)
    if not names or len(set(names)) < len(names):
        raise ValueError(f"fields must name at least one field, and each once, unlike {fields!r}")
    return names


def by_field(argument: str, value: Any, names: list[Name], known: Any) -> Mapping[Name, Any]:
    if value is None:
        return {}
    if isinstance(value, Mapping):
        _require_known(argument, value, known)
        return value
    if len(names) > 1:
        raise ValueError(
            f"{argument} must be a dict by field, since several are selected: {_spell(names)}"
        )
    return {names[0]: value}


def checked_out(
    out: Any, names: list[Name], tables: list[Table], count: int | None
) -> dict[Name, Array]:
    """`out` by field, each with a record axis. `count` is None if every record is to be read."""
    arrays = {name: writable_array(a) for name, a in by_field("out", out, names, names).items()}
    for table in tables:
        for output in table.outputs:
            if output.name in arrays:
                arrays[output.name] = _fitted(arrays[output.name], output, table, count)
    if any(np.shares_memory(a, b) for a, b in combinations(arrays.values(), 2)):
        raise ValueError("two arrays in out overlap")
    return arrays


def _fitted(array: Array, output: Output, table: Table, count: int | None) -> Array:
    if output.column.depth:
        raise ValueError(f"{output} varies in length, so it can't be read into out")
    length = table.count if count is None else count
    if length is None:  # A stream's length is checked as it is read.
        length = len(array) if array.ndim else 0
    shape = () if table.scalar else (length, *output.column.shape)
    if array.shape != shape or array.dtype != output.dtype:
        raise ValueError(
            f"out for {output} must have dtype {output.dtype} and shape {shape}, "
            f"not {array.dtype} and {array.shape}"
        )
    source = table.inputs[0]
    if isinstance(source, Memory) and np.shares_memory(array, source.as_array()):
        raise ValueError(f"out for {output} overlaps the memory that it is read from")
    return array[None] if table.scalar else array


def _require_known(argument: str, names: Any, known: Any) -> None:
    for name in names:
        if not isinstance(name, str | None) or name not in known:
            there = (
                "the source is one unnamed array" if None in known else f"there are {_spell(known)}"
            )
            raise ValueError(f"{argument} names {name!r}, which is no field: {there}")


def _spell(names: Any) -> str:
    names = list(names)
    return ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
