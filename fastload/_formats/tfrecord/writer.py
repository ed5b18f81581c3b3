"""Encoding columns as `Example` payloads, or as `SequenceExample` ones if any has steps."""

from math import prod
from typing import Any

import numpy as np

from fastload._formats.columns import cast, require_fields
from fastload._formats.format import Batch
from fastload._kernels import example_writer as kernel
from fastload._kernels.strings import write_varints
from fastload._values.arrays import BYTE, DType, Int64s, raw_bytes
from fastload._values.example import Example, Feature
from fastload._values.ragged import Strings, as_strings, unnest

BYTES, FLOAT, INT64 = 1, 2, 3
STORED: dict[int, DType] = {BYTES: BYTE, FLOAT: np.dtype("<f4"), INT64: np.dtype("<i8")}
# A tag and a length take at most this many bytes, and so does an integer.
LONGEST_FIELD = 11


def kind_of(feature: Feature) -> int:
    if feature.dtype is bytes or feature.raw:
        return BYTES
    return FLOAT if feature.dtype.kind == "f" else INT64


def key_of(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def _varints(values: Any) -> bytes:
    out, offsets = np.empty(10 * len(values) + 1, BYTE), np.empty(len(values) + 1, np.int64)
    write_varints(np.asarray(values, np.int64), out, offsets)
    return out[: offsets[-1]].tobytes()


def _field(number: int, body: bytes) -> bytes:
    return _varints([number << 3 | 2, len(body)]) + body


def serialised_default(feature: Feature) -> bytes:
    """The default as a Feature message, so that the decoder reads it as it does any other."""
    if feature.default is None:
        return b""
    kind, size = kind_of(feature), prod(length or 1 for length in feature.shape)
    values = feature.default if isinstance(feature.default, tuple) else (feature.default,) * size
    if kind == INT64:
        runs = [_varints(cast(np.array(values, feature.dtype), STORED[INT64], "default"))]
    elif feature.dtype is bytes:
        runs = list(values)
    else:
        runs = [np.array(values, feature.dtype if feature.raw else STORED[FLOAT]).tobytes()]
    return _field(kind, b"".join(_field(1, run) for run in runs))


def encode(batch: Batch, example: Example | None) -> Strings:
    features: list[kernel.Flattened] = []
    lists: list[kernel.Flattened] = []
    if example:
        require_fields(batch, [*example.features, *example.lists])
    count = len(next(iter(batch.values())))
    room = 2 * LONGEST_FIELD * count + 1
    for name, column in batch.items():
        assert name is not None
        if isinstance(column, np.ndarray) and column.dtype.kind in "SU" and column.ndim == 1:
            column = as_strings(column.tolist())
        feature, is_list = _declared(name, example) if example else _fitting(name, column)
        values, steps, items, strings = _flattened(name, column, feature, is_list)
        key, kind = key_of(name), kind_of(feature)
        (lists if is_list else features).append(
            kernel.Flattened(key, kind, values, steps, items, strings)
        )
        fields = 3 * (len(items) + count) + (0 if strings is None else len(strings))
        room += (
            len(key) * count
            + LONGEST_FIELD * fields
            + len(values) * (5 if kind == INT64 else 4) // 4
        )
    out, offsets = np.empty(room, BYTE), np.empty(count + 1, np.int64)
    kernel.encode(features, lists, out, offsets)
    return Strings._trusted(out[offsets[0] :], offsets - offsets[0])


def _declared(name: str, example: Example) -> tuple[Feature, bool]:
    return example.features.get(name) or example.lists[name], name in example.lists


def _fitting(name: str, column: Any) -> tuple[Feature, bool]:
    """The feature that gives this column back when it is inferred, if there is one."""
    levels, values, is_bytes = unnest(column)
    depth = len(levels) - 1 if is_bytes else len(levels)
    shape = values.shape[1:]
    if depth > 2 or values.dtype.kind not in "biuf":
        raise ValueError(
            f"an Example can't hold field {name!r}: it takes numbers or bytes, ragged at most twice"
        )
    is_list = depth == 2 or (depth == 1 and bool(shape))
    if depth == (2 if is_list else 1):
        shape = (None, *shape)
    return Feature(bytes if is_bytes else values.dtype, shape), is_list


def _flattened(
    name: str, column: Any, feature: Feature, is_list: bool
) -> tuple[Any, Int64s | None, Int64s, Int64s | None]:
    """A column's values, and the offsets of its steps, its features' values and its strings."""
    levels, values, is_bytes = unnest(column)
    declared = f"a list of {feature}" if is_list else feature
    misfit = ValueError(f"field {name!r} doesn't fit {declared}")
    strings = levels.pop() if is_bytes else None
    if is_list and not levels and values.ndim > 1:
        levels = [np.arange(len(values) + 1, dtype=np.int64) * values.shape[1]]
        values = values.reshape(levels[0][-1], *values.shape[2:])
    depths = (1, 2) if is_list else (0, 1)
    if is_bytes != (feature.dtype is bytes) or len(levels) not in depths:
        raise misfit
    steps = levels.pop(0) if is_list else None
    rows = len(values) if strings is None else len(strings) - 1
    items = levels[0] if levels else np.arange(rows + 1, dtype=np.int64)
    items = items * prod(values.shape[1:])

    shape = tuple(length for length in feature.shape if length)
    counts = np.diff(items)
    if (counts % prod(shape) if None in feature.shape else counts != prod(shape)).any():
        raise misfit
    if len(shape) > 1 and values.ndim > 2 and values.shape[-len(shape) + 1 :] != shape[1:]:
        raise misfit
    if not is_bytes:
        values = cast(values, feature.dtype, name)
        if feature.raw:
            strings = items * values.itemsize
            items = np.arange(len(items), dtype=np.int64)
        else:
            values = cast(values, STORED[kind_of(feature)], name)
    return raw_bytes(values), steps, items, strings
