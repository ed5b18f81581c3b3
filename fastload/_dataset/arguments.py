"""Checking `fields`, `convert`, `bounds` and `out` against the fields that a source has."""

from collections.abc import Collection, Mapping
from itertools import combinations
from typing import Any, cast

import numpy as np

from fastload._core.rows import RowSource, Targets
from fastload._core.schema import Column, Name, Schema, expanded, label, require_known, spell_names
from fastload._storage.memory import Memory
from fastload._values.arrays import Array, DType, Shape, as_dtype, writable_array
from fastload._values.floats import narrow_name


def settled_fields(fields: Any) -> Any:
    """`fields` as a list of our own, since it is looked at more than once."""
    return list(fields) if hasattr(fields, "__iter__") and not isinstance(fields, str) else fields


def chosen_fields(source: Collection[Name], fields: Any) -> list[Name]:
    if fields is None:
        return list(source)
    names = settled_fields(fields)
    names = expanded(names if isinstance(names, list) else [names], source)
    require_known("fields", names, source)
    if not names or len(set(names)) < len(names):
        raise ValueError(f"fields must name at least one field, and each once, unlike {fields!r}")
    return names


def old_names(known: Collection[Name], renames: Any) -> dict[Name, Name]:
    """For each field's name after `rename`, its name before. A dotted prefix renames its fields."""
    if not isinstance(renames, Mapping) or not all(isinstance(k, str) for k in renames.values()):
        raise ValueError(f"rename takes a dict from old names to new ones, not {renames!r:.80}")
    new: dict[Name, Name] = {}
    for old in sorted(renames, key=lambda old: old in known):
        leaves = expanded([old], known)
        require_known("rename", leaves, known)
        new |= {leaf: renames[old] + (leaf or "").removeprefix(old or "") for leaf in leaves}
    found: dict[Name, Name] = {}
    for old in known:
        name = new.get(old, old)
        if found.setdefault(name, old) != old:
            raise ValueError(f"both {found[name]!r} and {old!r} would be named {name!r}")
    return found


def measured_field(schema: Schema, field: Any) -> Name:
    """The field whose lengths are asked for."""
    if field is not None:
        require_known("field", [field], schema)
        return cast(str, field)
    names = [name for name, column in schema.items() if column.depth] or list(schema)
    if len(names) > 1:
        raise ValueError(f"say which field's lengths are wanted: one of {spell_names(names)}")
    return names[0]


def by_field(argument: str, value: Any, names: list[Name], known: Any) -> Mapping[Name, Any]:
    if value is None:
        return {}
    if isinstance(value, Mapping):
        require_known(argument, value, known)
        return value
    if len(names) > 1:
        raise ValueError(
            f"{argument} must be a dict by field, since several are selected: {spell_names(names)}"
        )
    return dict.fromkeys(names, value)


def checked_out(out: Any, names: list[Name], parts: list[RowSource], count: int | None) -> Targets:
    """`out` by field, each with a record axis. `count` is None if every record is to be read."""
    arrays = {name: writable_array(a) for name, a in by_field("out", out, names, names).items()}
    for part in parts:
        for name in part.schema.keys() & arrays.keys():
            arrays[name] = _fitted(arrays[name], name, part, part.count if count is None else count)
    if any(np.shares_memory(a, b) for a, b in combinations(arrays.values(), 2)):
        raise ValueError("two arrays in out overlap")
    return arrays


def require_fit(name: Name, target: Any, dtype: DType, shape: Shape) -> None:
    own = target.dtype if isinstance(target, np.ndarray) else as_dtype(target.dtype)
    if target.shape != shape or own != dtype:
        raise ValueError(
            f"out for {label(name)} must have dtype {narrow_name(dtype) or dtype} and shape "
            f"{shape}, not {narrow_name(own) or own} and {tuple(target.shape)}"
            + (". To cast, give the dtype as convert=." if own != dtype else "")
        )


def require_dense(name: Name, column: Column) -> None:
    if column.depth:
        raise ValueError(
            f"{label(name)} varies in length, so it can't be read into out. Give it one length "
            "with convert=fl.Pad(size=...)."
        )


def require_apart(name: Name, target: Array, source: Memory) -> None:
    if np.shares_memory(target, np.asarray(source.buffer)):
        raise ValueError(f"out for {label(name)} overlaps the memory that it is read from")


def _fitted(array: Array, name: Name, part: RowSource, length: int | None) -> Array:
    column = part.schema[name]
    tables = part.tables()
    require_dense(name, column)
    if length is None:  # A stream's length is checked as it is read.
        length = len(array) if array.ndim else 0
    scalar = any(table.scalar for table in tables)
    require_fit(name, array, column.dtype, () if scalar else (length, *column.shape))
    for table in tables:
        if isinstance(table.sources[0], Memory):
            require_apart(name, array, table.sources[0])
    return array[None] if scalar else array


def with_out(result: Any, out: Any) -> Any:
    """A result in which the caller's own objects, which may be tensors, stand for their arrays."""
    if not isinstance(result, dict):
        return next(iter(out.values()), result) if isinstance(out, Mapping) else out
    return result | dict(out if isinstance(out, Mapping) else {next(iter(result)): out})
