"""IDX, the format of MNIST and its relatives.

Two zero bytes, a type byte, a rank byte, a big-endian uint32 for each axis, and then big-endian
values in C order. Missing and surplus data are both errors.
"""

import struct
from collections.abc import Iterable
from math import prod
from typing import BinaryIO

import numpy as np

from fastload._formats.columns import dense, first_of, write_array
from fastload._formats.format import Batch, Fit, Format
from fastload._formats.npy import MOST_AXES, array_record
from fastload._formats.readers.fixed import FixedReader
from fastload._storage.probe import Probe
from fastload._tables.shards import FixedShard
from fastload._values.arrays import Shape

DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
# What IDX lacks is stored as the nearest type that it has, if the values fit.
NEAREST = {"b1": "u1", "u2": "i4", "u4": "i4", "u8": "i4", "i8": "i4", "f2": "f4"}


def _has_magic(head: bytes) -> bool:
    return len(head) >= 4 and head[:2] == b"\0\0" and head[2] in DTYPES and head[3] <= MOST_AXES


def _sniff(probe: Probe) -> Fit:
    head = probe.head
    if not _has_magic(head) or len(head) < 4 + 4 * head[3]:
        return Fit.NO
    shape = struct.unpack_from(f">{head[3]}I", head, 4)
    size = 4 + 4 * len(shape) + prod(shape) * np.dtype(DTYPES[head[2]]).itemsize
    if probe.size not in (None, size):
        return Fit.DAMAGED
    return Fit.CERTAIN if probe.size and shape else Fit.LIKELY


def _describe(probe: Probe) -> list[FixedShard]:
    magic = probe.header(4, "the IDX magic number")
    if not _has_magic(magic):
        problem = (
            f"IDX starts with 00 00, a type and a rank, but this starts with {magic.hex(' ')}."
        )
        raise probe.source.error(f"{problem} It is damaged, or another format.", offset=0)
    shape = struct.unpack(f">{magic[3]}I", probe.header(4 * magic[3], "the shape", 4))
    record = array_record(None, np.dtype(DTYPES[magic[2]]), shape, False)
    return [FixedShard(probe.source, record, 4 + 4 * len(shape), prod(shape[:1]), scalar=not shape)]


def _header(code: int, shape: Shape) -> bytes:
    if max(shape, default=0) >= 1 << 32:
        raise ValueError(f"IDX can't hold the shape {shape}")
    return struct.pack(f">2xBB{len(shape)}I", code, len(shape), *shape)


def _write(file: BinaryIO, batches: Iterable[Batch]) -> None:
    first, batches = first_of(batches)
    array = dense(first)
    kind = f"{array.dtype.kind}{array.itemsize}"
    codes = [code for code, dtype in DTYPES.items() if dtype.endswith(NEAREST.get(kind, kind))]
    if not codes:
        raise ValueError(f"IDX can't hold {array.dtype}")
    code, shape = codes[0], array.shape
    dtype = np.dtype(DTYPES[code])
    write_array(file, batches, dtype, lambda n: _header(code, (n, *shape[1:]) if shape else ()))


FORMATS = [
    Format(
        "idx",
        r"[.-]idx\d*([.-]\w+)?$|[.-]ubyte$",
        _sniff,
        FixedReader(_describe),
        _write,
        has_signature=True,
    )
]
