"""RSV, a simple container for MNIST.

A little-endian int32 count, then for each record an int32 length, the image's bytes and one label
byte. In the original files the length includes the label (785). Their reader ignores it, so files
in which it counts only the image (784) exist too. All records have the same length.
"""

from collections.abc import Iterable
from typing import BinaryIO

import numpy as np

from fastload._formats.columns import dense, first_of, patch, require_fields
from fastload._formats.format import Batch, Fit, Format
from fastload._formats.layout import confirmed, record_of, write_records
from fastload._formats.readers.fixed import FixedReader
from fastload._storage.probe import Probe
from fastload._tables.shards import FixedShard
from fastload._values.layout import Struct, struct_of

MNIST_IMAGE = 784
ADVICE = "RSV records all have one length, so the file is damaged here."


def _struct(image_size: int) -> Struct:
    return struct_of([("length", "<i4"), ("image", "u1", image_size), ("label", "u1")], False)


def _int32(data: bytes) -> int:
    return int.from_bytes(data, "little", signed=True)


def _image_size(probe: Probe, count: int, length: int) -> int | None:
    """Which convention the file follows, by the second record's length or else by the size."""
    for image_size in (length - 1, length):
        if count > 1 and probe.read(4, 9 + image_size) == probe.head[4:8]:
            return image_size
    probe.read(1, 9 + length)  # A stream of one record now knows its size.
    sizes = {4 + count * (5 + image_size): image_size for image_size in (length - 1, length)}
    return sizes.get(probe.size or 0)


def _sniff(probe: Probe) -> Fit:
    count, length = _int32(probe.head[:4]), _int32(probe.head[4:8])
    if count < 1 or length < 1 or not probe.glance(1, 7 + length):
        return Fit.NO
    image_size = _image_size(probe, count, length)
    if image_size is None or probe.size not in (None, 4 + count * (5 + image_size)):
        return Fit.DAMAGED if image_size == MNIST_IMAGE else Fit.NO
    return Fit.CERTAIN if probe.size and count > 1 and image_size == MNIST_IMAGE else Fit.LIKELY


def _describe(probe: Probe) -> list[FixedShard]:
    count = _int32(probe.header(4, "the count"))
    length = _int32(probe.header(4, "the first length", 4)) if count else MNIST_IMAGE + 1
    if count < 0 or length < 1:
        problem = f"a count of {count:,} and a length of {length:,} can't be right. Is it RSV?"
        raise probe.source.error(problem, offset=0)
    image_size = _image_size(probe, count, length) if count else None
    if image_size is None:
        image_size = length if length == MNIST_IMAGE else length - 1
    record = record_of(_struct(image_size), ("length", length, ADVICE))
    return [confirmed(probe, FixedShard(probe.source, record, 4, count))]


def _write(file: BinaryIO, batches: Iterable[Batch]) -> None:
    first, batches = first_of(batches)
    require_fields(first, ["image", "label"])
    size = dense(first, "image", 2).shape[1]
    file.write(bytes(4))
    measured = (batch | {"length": np.full(len(batch["label"]), size + 1)} for batch in batches)
    count = write_records(file, _struct(size), measured)
    if count >= 1 << 31:
        raise ValueError(f"RSV can't count {count:,} records")
    patch(file, count.to_bytes(4, "little"))


FORMATS = [Format("rsv", r"\.rsv$", _sniff, FixedReader(_describe), _write, writes_columns=True)]
