"""CIFAR's binary version.

There is no header. A CIFAR-10 record is a label byte and then three 32x32 planes of bytes: red,
green and blue. A CIFAR-100 record has a coarse and then a fine label before them.
"""

from collections.abc import Iterable
from functools import partial
from typing import BinaryIO

import numpy as np

from fastload._formats.format import Batch, Fit, Format
from fastload._formats.layout import record_of, require_records, write_records
from fastload._formats.readers.fixed import FixedReader
from fastload._storage.probe import Probe
from fastload._tables.shards import FixedShard
from fastload._values.layout import struct_of

IMAGE_SHAPE = (3, 32, 32)
CLASSES = {"cifar10": {"label": 10}, "cifar100": {"coarse_label": 20, "label": 100}}
STRUCTS = {
    name: struct_of([*((label, "u1") for label in labels), ("image", "u1", IMAGE_SHAPE)], False)
    for name, labels in CLASSES.items()
}
LABELS_SAMPLED = 64
# Photographs have bytes this large, and a file of labels for up to 100 classes has none.
BRIGHT = 100


def _sniff(name: str, probe: Probe) -> Fit:
    """Token files are called train.bin too, so size, labels and pixels must all be right."""
    size = STRUCTS[name].size
    if (probe.size or 0) % size:
        return Fit.NO
    sample = probe.read(LABELS_SAMPLED * size)
    labels = enumerate(CLASSES[name].values())
    plausible = sample and all(max(sample[k::size], default=0) < classes for k, classes in labels)
    return Fit.LIKELY if plausible and len(sample) % size == 0 and _is_bright(sample) else Fit.NO


def _is_bright(sample: bytes) -> bool:
    """Small integers of any width leave some byte of every 8 small throughout. Pixels don't."""
    words = np.frombuffer(sample, np.uint8, len(sample) // 8 * 8).reshape(-1, 8)
    return bool(words.T.copy().max(axis=1).min() >= BRIGHT)


def _describe(name: str, probe: Probe) -> list[FixedShard]:
    return [FixedShard(probe.source, RECORDS[name], 0, None, _suggest_the_other)]


def _suggest_the_other(present: int) -> str:
    names = [name for name, struct in STRUCTS.items() if present % struct.size == 0]
    return f'Its size fits format="{names[0]}"; otherwise it is truncated.' if names else ""


def _write(name: str, file: BinaryIO, batches: Iterable[Batch]) -> None:
    require_records(write_records(file, STRUCTS[name], batches))


# The image comes first in the result, though last in the file.
RECORDS = {
    name: record_of(struct._replace(members=struct.members[-1:] + struct.members[:-1]))
    for name, struct in STRUCTS.items()
}
FORMATS = [
    Format(
        name,
        names,
        partial(_sniff, name),
        FixedReader(partial(_describe, name)),
        partial(_write, name),
        appends=True,
        writes_columns=True,
    )
    for name, names in [("cifar10", r"^(data_batch_\d+|test_batch)\.bin$"), ("cifar100", "")]
]
