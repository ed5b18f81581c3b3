"""Writing columns as the samples of a tar, in GNU's format."""

from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np

from fastload._core.schema import Name
from fastload._formats import npy
from fastload._formats.columns import cast
from fastload._formats.format import Batch
from fastload._formats.webdataset.tar import BLOCK, SampleFraming
from fastload._kernels import tar as kernel
from fastload._values.arrays import BYTE, Array, Bytes, Int64s, offsets_of, raw_bytes
from fastload._values.ragged import Ragged, Strings, unnest

KEY = "__key__"
KEY_DIGITS = 9
# Each member takes at least two blocks however small it is, so a batch is written in pieces.
MOST_MEMBERS = 4096


def holds(field: str, extension: str) -> bool:
    return field.rpartition(".")[2] == extension


def _texts(array: Array) -> Strings:
    """Integers as decimal text, and numpy's own strings as bytes."""
    fixed = np.char.encode(array) if array.dtype.kind == "U" else array.astype("S")
    letters = raw_bytes(fixed).reshape(len(fixed), fixed.itemsize)
    lengths = np.char.str_len(fixed)
    return Strings(letters[np.arange(fixed.itemsize) < lengths[:, None]], offsets_of(lengths))


def _keys(column: Any) -> Strings:
    if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "iuSU":
        return _texts(column)
    if not isinstance(column, Strings):
        raise ValueError(f"{KEY} must be strings or integers, one for each record")
    return column


def _members(name: Name, column: Any) -> tuple[bytes, Bytes, Bytes, Int64s]:
    """The end of their names, and their bodies: a head each, and runs of values."""
    if not name or name != name.lower() or any(each in name for each in "/;\0"):
        raise ValueError(
            "webdataset holds a dict of columns, each named by a file extension in lower case, "
            f'such as "jpg" or "cls"; not by {name!r}'
        )
    if holds(name, "cls") and not isinstance(column, Strings):
        if isinstance(column, Ragged) or column.ndim != 1 or column.dtype.kind not in "biu":
            raise ValueError(f"field {name!r} must have one integer for each record")
        column = _texts(cast(column, np.dtype(np.int64), name))
    if isinstance(column, Strings):
        heads, values, offsets = np.empty((len(column), 0), BYTE), column.values, column.offsets
    else:
        name += "" if holds(name, "npy") else ".npy"
        heads, values, offsets = _arrays(name, column)
    return b"." + name.encode(errors="surrogateescape"), heads, raw_bytes(values), offsets


def _arrays(name: str, column: Any) -> tuple[Bytes, Array, Int64s]:
    levels, values, is_bytes = unnest(column)
    if len(levels) > 1 or is_bytes:
        raise ValueError(f"field {name!r} has several ragged axes, which npy can't hold")
    lengths, which = np.unique(column.lengths if levels else [0], return_inverse=True)
    shapes = [(n,) * len(levels) + values.shape[1:] for n in lengths.tolist()]
    headers = np.array([np.frombuffer(npy.header(values.dtype, shape), BYTE) for shape in shapes])
    rows = levels[0] if levels else np.arange(len(column) + 1)
    return headers[np.broadcast_to(which, len(column))], values, rows * values[:1].nbytes


def write(file: BinaryIO, batches: Iterable[Batch]) -> None:
    """Without a column of keys, the samples are numbered."""
    count, size, last = 0, 0, np.empty(0, BYTE)
    for whole in batches:
        if whole.keys() == {KEY} and len(whole[KEY]):
            raise ValueError(f"a sample needs a field besides {KEY}")
        total, step = len(next(iter(whole.values()))), max(1, MOST_MEMBERS // len(whole))
        for start in range(0, total, step):
            batch = {name: column[start : start + step] for name, column in whole.items()}
            numbers = np.arange(count, count := count + min(step, total - start))
            if KEY not in batch:
                batch[KEY] = np.char.zfill(numbers.astype("S"), KEY_DIGITS)
            keys = _keys(batch.pop(KEY))
            if (bad := kernel.first_bad_key(raw_bytes(keys.values), keys.offsets, last)) >= 0:
                raise ValueError(
                    f"record {numbers[bad]} has the key {keys[bad]!r:.200}. A key must differ from "
                    "the one before, have a base name without a dot, and lie in no __folder__."
                )
            samples = _samples(keys, batch)
            file.write(samples.data)
            size, last = size + len(samples), keys.values[keys.offsets[-2] : keys.offsets[-1]]
    # Tar programs read 20 blocks at a time.
    file.write(SampleFraming.marker + bytes(-(size + 2 * BLOCK) % (20 * BLOCK)))


def _samples(keys: Strings, batch: Batch) -> Bytes:
    columns = [_members(name, column) for name, column in batch.items()]
    if len({suffix for suffix, *_ in columns}) < len(columns):
        raise ValueError(
            f'arrays get the extension ".npy", so two of {[*batch]} would be one field'
        )
    sizes, texts = np.zeros(len(keys), np.int64), raw_bytes(keys.values)
    for column in columns:
        kernel.write_members(None, sizes, texts, keys.offsets, *column)
    places = offsets_of(sizes)
    samples = np.zeros(places[-1], BYTE)
    for column in columns:
        kernel.write_members(samples, places[:-1], texts, keys.offsets, *column)
    return samples
