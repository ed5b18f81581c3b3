"""`save`: arrays or batches into a file, which appears whole or not at all."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO, cast

import numpy as np

from fastload._dataset.dataset import Dataset
from fastload._formats.columns import signature_of
from fastload._formats.detect import format_to_write
from fastload._formats.format import Batch, Format
from fastload._storage.atomic import replacing
from fastload._storage.compression import (
    OTHER_SUFFIXES,
    SUFFIXES,
    check_choice,
    compressor,
    split_suffix,
)
from fastload._values import types
from fastload._values.exact import exact_array
from fastload._values.layout import Layout
from fastload._values.ragged import Ragged, as_strings, as_text, unnest
from fastload._values.tensors import array_of

# Data is written this many bytes at a time, which bounds the writers' temporary memory.
SLICE_SIZE = 2 << 20
DATASET_BATCH = 1024


def save(
    path: types.Path,
    data: types.Savable,
    *,
    format: types.OneFormat = None,
    compression: types.Compression = "auto",
) -> None:
    """Write what `load` returns, an iterable of such batches, or a `Dataset`, in bounded memory.

    Values that the format can't hold are a `ValueError`. After any failure, an older file at `path`
    is still whole.

    Parameters
    ----------
    path
        The file to write.
    data
        An array, a `Ragged` or a dict of them; an iterable of such batches; or a `Dataset`.
    format, compression
        As for `load`. By default the name tells them.

    Examples
    --------
    >>> fl.save("vectors.fvecs", (np.full((2, 3), k) for k in range(4)))
    >>> fl.load("vectors.fvecs").shape
    (8, 3)
    """
    check_choice(compression)
    path = os.path.expanduser(os.fsdecode(path))
    name, named_codec = split_suffix(os.path.basename(path))
    chosen = format_to_write(path, format)
    # An npz is the one format that is a ZIP archive already.
    is_zip = chosen and chosen.name == "npz" and name.endswith(".zip")
    if compression == "auto" and not named_codec and name.endswith(OTHER_SUFFIXES) and not is_zip:
        raise ValueError(
            f"the name {path!r} promises a compression that fastload doesn't write; "
            f"end it in one of {', '.join(SUFFIXES)}"
        )
    if isinstance(data, Dataset):  # It would otherwise pass its records off as batches.
        if any(column.padding for column in data._source.schema.values()):
            raise ValueError("a Pad needs a size to be saved, or each batch would have its own")
        data = data.batches(DATASET_BATCH) if len(data) else data[:]
    if chosen is None:
        raise ValueError(f"the name {path!r} doesn't tell the format; give it with format=")
    if chosen.write is None:
        raise ValueError(f"fastload reads {chosen.name} but doesn't write it")

    batches: Iterable[Batch]
    if _is_one_batch(data):
        batches = [_batch(data)]
    else:
        batches = _alike(map(_batch, cast(Iterable[object], data)))
    if not chosen.holds_any_arrays:
        batches = _sliced(batches, _header_fields(format))
    codec = named_codec if compression == "auto" else compression
    if chosen.pair:
        return _write_pair(chosen, batches, path, codec)
    with replacing(path) as file:
        _write(file, chosen, batches, codec, path)


def _write_pair(chosen: Format, batches: Iterable[Batch], path: str, codec: str | None) -> None:
    assert chosen.pair and chosen.write
    if codec:
        raise ValueError(f"{chosen.name} can't be compressed")
    with chosen.pair(path) as (first, second):
        second.writelines(chosen.write(first, batches))


def _write(
    file: BinaryIO, chosen: Format, batches: Iterable[Batch], codec: str | None, path: str
) -> None:
    assert chosen.write
    if codec is None:
        chosen.write(file, batches)
        return
    packed = _Compressing(file, codec)
    if chosen.appends:
        chosen.write(cast(BinaryIO, packed), batches)
    else:
        import tempfile

        # Its header is finished last, and a compressed stream can't be patched.
        with tempfile.TemporaryFile(dir=os.path.dirname(os.path.abspath(path))) as plain:
            chosen.write(cast(BinaryIO, plain), batches)
            plain.seek(0)
            while piece := plain.read(SLICE_SIZE):
                packed.write(piece)
    file.write(packed.state.flush())


class _Compressing:
    def __init__(self, file: BinaryIO, codec: str) -> None:
        self.file = file
        self.state = compressor(codec)

    def write(self, data: Any) -> None:
        self.file.write(self.state.compress(data))


def _is_one_batch(data: Any) -> bool:
    if isinstance(data, list | tuple) and data:
        return isinstance(data[0], bytes | str | int | float | list | np.generic)
    one = isinstance(data, Mapping | Ragged | str | bytes) or hasattr(data, "__array__")
    return one or not isinstance(data, Iterable)


def _batch(data: Any) -> Batch:
    if not isinstance(data, Mapping):
        return {None: _column(data)}
    if not data or not all(isinstance(name, str) for name in data):
        raise ValueError("a dict of columns needs at least one, and strings for keys")
    return {name: _column(column) for name, column in data.items()}


def _column(column: Any) -> Any:
    if isinstance(column, Ragged):
        return column
    if isinstance(column, list | tuple) and column and isinstance(column[0], bytes | str):
        is_text = all(isinstance(each, str) for each in column)
        return as_text(column) if is_text else as_strings(column)
    array = array_of(column.cpu()) if hasattr(column, "detach") else exact_array(column)
    if array.dtype.hasobject:
        raise ValueError("Python objects can't be saved; use arrays, Ragged or Strings")
    return array


def _alike(batches: Iterable[Batch]) -> Iterator[Batch]:
    first = None
    for number, batch in enumerate(batches):
        kinds = {name: signature_of(column) for name, column in batch.items()}
        first = first or kinds
        if kinds != first:
            raise ValueError(
                f"batch {number} differs from the first in its fields, dtypes or shapes"
            )
        yield batch


def _header_fields(format: Any) -> set[str | None]:
    if not isinstance(format, Layout):
        return set()
    return {m.name for m in format._header.members} - {m.name for m in format._record.members}


def _sliced(batches: Iterable[Batch], header: set[str | None]) -> Iterator[Batch]:
    """Check that columns have one length, and cut large batches into small ones."""
    for number, batch in enumerate(batches):
        columns = {name: column for name, column in batch.items() if name not in header}
        if any(getattr(column, "ndim", 1) == 0 for column in columns.values()):
            if number or None not in columns:
                raise ValueError(
                    "every column needs a record axis: a dict is a batch, not a record"
                )
            yield batch
            continue
        lengths = {name: len(column) for name, column in columns.items()}
        if len(set(lengths.values())) != 1:
            raise ValueError(f"the columns must have one length, not {lengths}")
        count = max(lengths.values())
        size = sum(unnest(column)[1].nbytes + count for column in columns.values())
        step = max(1, count * SLICE_SIZE // max(1, size))
        for start in range(0, max(1, count), step):
            yield batch | {name: column[start : start + step] for name, column in columns.items()}
