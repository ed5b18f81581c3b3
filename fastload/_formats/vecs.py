"""The vector files of TEXMEX and faiss: fvecs, ivecs and bvecs.

Each row is a little-endian int32 `d`, then `d` values: float32, int32 or uint8. Every row must have
the same `d`, since damage looks just like a row that doesn't.
"""

from collections.abc import Iterable
from functools import partial
from typing import BinaryIO

import numpy as np

from fastload._formats.columns import dense, first_of
from fastload._formats.format import Batch, Fit, Format
from fastload._formats.layout import confirmed, record_of, require_records, write_records
from fastload._formats.readers.fixed import FixedReader
from fastload._storage.probe import Probe
from fastload._tables.shards import FixedShard
from fastload._values.layout import Struct, struct_of


def _struct(dtype: str, d: int) -> Struct:
    struct = struct_of([("d", "<i4"), ("values", dtype, d)], False)
    return struct._replace(members=(struct.members[0], struct.members[1]._replace(name=None)))


def _sniff(dtype: str, probe: Probe) -> Fit:
    d = int.from_bytes(probe.head[:4], "little", signed=True)
    size = 4 + d * np.dtype(dtype).itemsize
    if d < 1 or (probe.size or 0) % size:
        return Fit.NO
    # One row is little evidence, but a size that is exactly right is some.
    repeats = probe.glance(4, size) == probe.head[:4]
    return Fit.LIKELY if repeats or (probe.size == size and probe.name.endswith("vecs")) else Fit.NO


def _describe(dtype: str, probe: Probe) -> list[FixedShard]:
    d = int.from_bytes(probe.header(4, "the first row's d"), "little", signed=True)
    advice = (
        "The file is damaged, or its rows differ in length. Such rows load with "
        f'format=Layout([("d", "<i4"), ("values", "{dtype}", ("d",))]).'
    )
    if d < 1:
        raise probe.source.error(f"its d is {d:,}. {advice}", 0, 0)
    record = record_of(_struct(dtype, d), ("d", d, advice))
    return [
        confirmed(
            probe,
            FixedShard(probe.source, record, 0, None, partial(_suggest_bare_array, d, record.size)),
        )
    ]


def _suggest_bare_array(d: int, size: int, present: int) -> str:
    if present >= size or d < 1 << 20:
        return ""
    return (
        f"Its d of {d:,} may be a value: the file is truncated, or it is a bare array as "
        "numpy's tofile writes, which a Layout reads."
    )


def _write(dtype: str, file: BinaryIO, batches: Iterable[Batch]) -> None:
    first, batches = first_of(batches)
    d = dense(first, None, 2).shape[1]
    if d < 1:
        raise ValueError("a vector needs at least one value")
    measured = (batch | {"d": np.full(len(dense(batch)), d)} for batch in batches)
    require_records(write_records(file, _struct(dtype, d), measured))


FORMATS = [
    Format(
        name,
        rf"\.{name}?$",
        partial(_sniff, dtype),
        FixedReader(partial(_describe, dtype)),
        partial(_write, dtype),
        appends=True,
    )
    for name, dtype in [("fvecs", "<f4"), ("ivecs", "<i4"), ("bvecs", "u1")]
]
