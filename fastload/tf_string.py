"""TensorFlow's three byte layouts for string tensors. None of them stores the count.

- "c_api" (`TF_STRING` before TensorFlow 2.4): a uint64 offset for each element, then a region in
  which each offset points at a varint length and that many bytes. Offsets may repeat.
- "tensor_content" (`TensorProto`): all the varint lengths, then all the strings.
- "checkpoint" (tensor bundles): the same, with a masked CRC-32C of the lengths in between.
"""

from collections.abc import Iterable
from typing import cast

import numpy as np

from fastload._core.machine import memory_limit
from fastload._core.options import Budget
from fastload._kernels import strings as kernel
from fastload._kernels.tfrecord import masked_crc32c
from fastload._values.arrays import BYTE, Bytes, Int64s, offsets_of, raw_bytes, whole_number
from fastload._values.errors import FormatError
from fastload._values.ragged import Strings, as_strings
from fastload._values.runs import put_runs, take_runs
from fastload._values.types import Buffer

__all__ = ["decode", "encode"]

# People search for TensorFlow's words, so errors open with them.
_MALFORMED = "Malformed TF_STRING tensor;"


def encode(strings: Iterable[bytes | str] | Strings, *, layout: str = "c_api") -> bytes:
    """The bytes of a string tensor. Text is encoded as UTF-8.

    Parameters
    ----------
    strings
        The elements.
    layout
        "c_api", "tensor_content" or "checkpoint".

    Examples
    --------
    >>> fl.tf_string.encode(["a", "é"], layout="tensor_content")
    b'\\x01\\x02a\\xc3\\xa9'
    """
    _check_layout(layout)
    column = as_strings([strings] if isinstance(strings, bytes | str) else strings)
    lengths, text = column.lengths, raw_bytes(column.values)
    varints, ends = np.empty(10 * len(column) + 1, BYTE), np.empty(len(column) + 1, np.int64)
    kernel.write_varints(lengths, varints, ends)
    if layout != "c_api":
        check = _check_of(lengths) if layout == "checkpoint" else b""
        return b"".join([varints[: ends[-1]].data, check, text.data])
    starts = ends + column.offsets
    region = np.empty(starts[-1], BYTE)
    put_runs(region, starts[:-1], varints, ends)
    put_runs(region, starts[1:] - lengths, text, column.offsets)
    return b"".join([starts[:-1].data, region.data])


def decode(buffer: Buffer | Bytes, count: int, *, layout: str = "c_api") -> Strings:
    """The `count` strings in a string tensor's bytes. A malformed one is a `FormatError`.

    Parameters
    ----------
    buffer
        The tensor's bytes.
    count
        How many elements it has, which no layout stores.
    layout
        As for `encode`.

    Examples
    --------
    >>> fl.tf_string.decode(fl.tf_string.encode([b"a\\0b", b""]), 2).tolist()
    [b'a\\x00b', b'']
    """
    _check_layout(layout)
    data, count = (
        raw_bytes(np.asarray(memoryview(cast(bytes, buffer)))),
        whole_number("count", count),
    )
    if count * (8 if layout == "c_api" else 1) > len(data):
        problem = f"too short to hold number of elements ({count:,} in {len(data):,} bytes)"
        raise FormatError(f"{_MALFORMED} {problem}")
    starts, lengths = np.empty((2, count), np.int64)
    if layout != "c_api":
        return _decode_joined(data, lengths, checked=layout == "checkpoint")
    region = data[8 * count :]
    _require_in_range(kernel.follow_table(data, region, starts, lengths))
    offsets = offsets_of(lengths)
    # Offsets may repeat, so a small buffer can stand for a huge result.
    Budget(memory_limit(), None).require(int(offsets[-1]))
    return Strings._trusted(take_runs(region, starts, lengths, int(offsets[-1])), offsets)


def _decode_joined(data: Bytes, lengths: Int64s, checked: bool) -> Strings:
    wrong, start = kernel.read_lengths(data, lengths)
    _require_in_range(wrong)
    if checked and data[start : start + 4].tobytes() != _check_of(lengths):
        raise FormatError(f"{_MALFORMED} the checksum of its lengths is wrong")
    offsets, text = offsets_of(lengths), data[start + 4 * checked :]
    if offsets[-1] > len(text):
        _require_in_range(int(offsets.searchsorted(len(text), "right")) - 1)
    if offsets[-1] < len(text):
        surplus = len(text) - offsets[-1]
        raise FormatError(f"{_MALFORMED} {surplus:,} bytes are left over. Is the count too low?")
    return Strings._trusted(text.copy(), offsets)


def _require_in_range(element: int) -> None:
    if element >= 0:
        error = FormatError(f"{_MALFORMED} element {element} out of range")
        error.record = element
        raise error


def _check_of(lengths: Int64s) -> bytes:
    if lengths.max(initial=0) >= 1 << 32:
        raise ValueError("a checkpoint's strings must be shorter than 4 GiB")
    return masked_crc32c(raw_bytes(lengths.astype("<u4"))).to_bytes(4, "little")


def _check_layout(layout: str) -> None:
    if layout not in ("c_api", "tensor_content", "checkpoint"):
        raise ValueError(f'layout is "c_api", "tensor_content" or "checkpoint", not {layout!r}')
