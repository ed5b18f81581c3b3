"""The vector files of DiskANN and the big-ann benchmarks: fbin, ibin, u8bin, i8bin, ground truth.

Little-endian uint32 `n` and `d`, then `n` rows of `d` values. Only the name tells their type. A
ground-truth file has the same header, `n * d` int32 ids and then as many float32 distances; its
size tells it from an ibin.
"""

import re
import struct
from collections.abc import Iterable
from functools import partial
from typing import BinaryIO

import numpy as np

from fastload._formats.columns import cast, dense, first_of, require_fields, write_array
from fastload._formats.format import Batch, Fit, Format
from fastload._formats.npy import array_record
from fastload._formats.readers.fixed import FixedReader
from fastload._formats.transposing import by_column
from fastload._storage.derived import Region
from fastload._storage.probe import Probe
from fastload._tables.shards import FixedShard
from fastload._values.arrays import Shape

HEADER = struct.Struct("<II")
DTYPES = {"fbin": "<f4", "ibin": "<i4", "u8bin": "u1", "i8bin": "i1"}
TRUTH = {"ids": np.dtype("<i4"), "distances": np.dtype("<f4")}
CROPPED = r"(\.crop_nb_\d+)?$"


def _shape(probe: Probe) -> Shape:
    return HEADER.unpack(probe.header(HEADER.size, "the header"))


def _header(shape: Shape) -> bytes:
    if max(shape) >= 1 << 32:
        raise ValueError(f"this format can't hold the shape {shape}")
    return HEADER.pack(*shape)


def _sniff(itemsize: int, probe: Probe) -> Fit:
    n, d = HEADER.unpack_from(probe.head.ljust(HEADER.size, b"\0"))
    if n * d and itemsize == 8 and probe.size is None and ".ibin" in probe.name:
        probe.read(1, HEADER.size + n * d * itemsize)  # Only the size tells these two apart.
    return Fit.LIKELY if n * d and probe.size == HEADER.size + n * d * itemsize else Fit.NO


def _sniff_truth(probe: Probe) -> Fit:
    """Any matrix of 8-byte values has the same size, so the name or the distances must agree."""
    fit = _sniff(8, probe)
    if fit is Fit.NO or ".ibin" in probe.name:
        return fit
    if re.search(rf"\.([uif]\d+|[dl])bin{CROPPED}", probe.name):
        return Fit.NO
    n, d = _shape(probe)
    distances = np.frombuffer(probe.read(4 * min(n * d, 256), HEADER.size + 4 * n * d), "<u4")
    # The halves of wider numbers are absurdly small or large as floats, or every other one is 0.
    exponents = distances[distances != 0] >> 23 & 0xFF
    sensible = ((exponents > 64) & (exponents < 192) | (exponents >= 254)).all()
    return fit if sensible and distances[::2].any() and distances[1::2].any() else Fit.NO


def _describe(dtype: str, probe: Probe) -> list[FixedShard]:
    shape = _shape(probe)
    record = array_record(None, np.dtype(dtype), shape, False)

    def advice(present: int) -> str:
        return 'Its size fits format="groundtruth".' if present == 8 * shape[0] * shape[1] else ""

    return [FixedShard(probe.source, record, HEADER.size, shape[0], advice)]


def _write(dtype: str, file: BinaryIO, batches: Iterable[Batch]) -> None:
    first, batches = first_of(batches)
    d = dense(first, None, 2).shape[1]
    write_array(file, batches, np.dtype(dtype), lambda n: _header((n, d)))


def _describe_truth(probe: Probe) -> list[FixedShard]:
    shape = _shape(probe)
    source, size = probe.seekable(), 4 * shape[0] * shape[1]
    if source.size != HEADER.size + 2 * size:
        raise source.error(
            f"expected {2 * size:,} bytes of ids and distances, but {source.size - HEADER.size:,} "
            "are there. The file is truncated, or it is no ground truth.",
            offset=HEADER.size,
        )
    regions = (Region(source, HEADER.size + k * size, size) for k in range(len(TRUTH)))
    return [
        FixedShard(region, array_record(name, dtype, shape, False), 0, shape[0])
        for region, (name, dtype) in zip(regions, TRUTH.items(), strict=True)
    ]


def _write_truth(file: BinaryIO, batches: Iterable[Batch]) -> None:
    def stored(batch: Batch) -> Batch:
        require_fields(batch, list(TRUTH))
        if dense(batch, "ids", 2).shape != dense(batch, "distances", 2).shape:
            raise ValueError("ids and distances must have the same shape")
        return {name: cast(batch[name], dtype, name) for name, dtype in TRUTH.items()}

    with by_column(map(stored, batches)) as columns:
        file.write(_header(columns["ids"].shape))
        for column in columns.values():
            file.writelines(column.pieces)


FORMATS = [
    *(
        Format(
            name,
            rf"\.{name}{CROPPED}",
            partial(_sniff, np.dtype(dtype).itemsize),
            FixedReader(partial(_describe, dtype)),
            partial(_write, dtype),
        )
        for name, dtype in DTYPES.items()
    ),
    # It often has an ibin's name, and must earn that by its size.
    Format(
        "groundtruth",
        rf"\.ibin{CROPPED}",
        _sniff_truth,
        FixedReader(_describe_truth),
        _write_truth,
        has_signature=True,
        writes_columns=True,
    ),
]
