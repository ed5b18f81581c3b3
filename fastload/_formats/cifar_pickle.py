"""CIFAR's "python version", which torchvision and Keras keep.

A batch is a pickled dict. `data` is a uint8 array of N x 3072, and the labels are in `labels`, or
in `fine_labels` and `coarse_labels`, as lists or arrays. Downsampled ImageNet has the same form,
with more classes and images of 8 to 64 pixels a side. The pickle is parsed and never run.
"""

import re
from math import prod
from typing import Any

import numpy as np

from fastload._core.source import Seekable
from fastload._formats.format import Fit, Format
from fastload._formats.npy import array_record
from fastload._formats.readers.fixed import FixedReader
from fastload._kernels.unpickle import Call, LongString, Machine
from fastload._storage.derived import Region
from fastload._storage.memory import Memory
from fastload._storage.probe import Probe
from fastload._tables.shards import FixedShard
from fastload._values.arrays import BYTE, Array, DType, Shape
from fastload._values.errors import LimitError

RECONSTRUCT, FROM_BUFFER, SCALAR = (
    (f"numpy.core.{name}", f"numpy._core.{name}")
    for name in ("multiarray._reconstruct", "numeric._frombuffer", "multiarray.scalar")
)
BYTES = ("_codecs.encode", "__builtin__.bytes")
ALLOWED = frozenset([*RECONSTRUCT, *FROM_BUFFER, *SCALAR, *BYTES, "numpy.ndarray", "numpy.dtype"])
IMAGE_SHAPES: dict[Shape, Shape] = {(3 * side * side,): (3, side, side) for side in (8, 16, 32, 64)}
LABELS = {b"coarse_labels": "coarse_label", b"labels": "label", b"fine_labels": "label"}
# How a dict begins under each pickle protocol.
START = re.compile(rb"\(d[pSV]|\}q.\(?[UXc]|\x80[\2\3]\}|\x80[\4\5](\x95.{8})?\}", re.DOTALL)


def read_pickle(source: Seekable) -> dict[bytes, Any]:
    machine = Machine(source.read, source.size, ALLOWED)
    try:
        content = machine.run()
    except EOFError:
        raise source.error("the pickle is truncated.", offset=machine.offset) from None
    except OverflowError as error:
        problem = f"the pickle passes the limit of {error}, which no CIFAR batch does."
        raise source.error(problem, offset=machine.offset, kind=LimitError) from None
    except ValueError as error:
        raise source.error(f"this is no CIFAR pickle: {error}.", offset=machine.offset) from None
    if not isinstance(content, dict):
        raise source.error("this is no CIFAR pickle: it doesn't hold a dict.")
    return content


def _sniff(probe: Probe) -> Fit:
    return Fit.LIKELY if START.match(probe.head) else Fit.NO


def _describe(probe: Probe) -> list[FixedShard]:
    source = probe.seekable()
    batch = read_pickle(source)
    try:
        data, dtype, shape, fortran = _array(source, batch[b"data"])
        if dtype != BYTE or shape[1:] not in IMAGE_SHAPES:
            raise ValueError
        labels = {
            name: _labels(source, batch[key], shape[0])
            for key, name in LABELS.items()
            if key in batch
        }
        if "label" not in labels:
            raise ValueError
    except (KeyError, ValueError, TypeError, OverflowError):
        raise source.error(
            "this is no CIFAR batch: it needs `data` (N x 3072 uint8) and N integer labels. "
            "pickle.load reads other pickles, but runs any code in them."
        ) from None
    record = array_record("image", BYTE, (shape[0], *IMAGE_SHAPES[shape[1:]]), False)
    if fortran:
        # The rows are interleaved, but a row's bytes keep their order.
        image = record.fields[0]
        image = image._replace(strides=tuple(stride * shape[0] for stride in image.strides))
        record = record._replace(fields=(image,), stride=1)
    return [
        FixedShard(data, record, 0, shape[0]),
        *(
            FixedShard(
                Memory(column.tobytes(), source.path),
                array_record(name, column.dtype, shape[:1], False),
                0,
            )
            for name, column in labels.items()
        ),
    ]


def _array(source: Seekable, array: Any) -> tuple[Seekable, DType, Shape, bool]:
    """Take apart the stand-in for an ndarray of integers."""
    if not isinstance(array, Call) or array.name not in RECONSTRUCT + FROM_BUFFER:
        raise ValueError
    if array.name in FROM_BUFFER:
        data, dtype, shape, axes = array.arguments
        fortran = {b"C": False, b"F": True}[axes]
    else:
        _, shape, dtype, fortran, data = array.state
    if not isinstance(dtype, Call) or not all(isinstance(length, int) for length in shape):
        raise ValueError
    (code, *_), (_, order, *_) = dtype.arguments, dtype.state
    if not re.fullmatch(rb"[<>|=][iu][1248]", b"".join([order, code])):
        raise ValueError
    if isinstance(data, LongString):
        data = Region(source, data.offset, data.size)
    else:
        data = Memory(b"".join([data]), source.path)
    dtype = np.dtype((order + code).decode())
    if len(shape) > 2 or min(shape) < 0 or data.size != prod(shape) * dtype.itemsize:
        raise ValueError
    return data, dtype, tuple(shape), fortran == 1


def _labels(source: Seekable, labels: Any, count: int) -> Array:
    """As uint8, which CIFAR's binary version has, or as int64 if they don't all fit that."""
    if not isinstance(labels, list):
        data, dtype, shape, _ = _array(source, labels)
        # A Python integer for each of too many labels would take many times the file's size.
        if prod(shape) != count:
            raise ValueError
        labels = np.frombuffer(data.read(data.size, 0), dtype).tolist()
    if len(labels) != count or not {*map(type, labels)} <= {int, bool}:
        raise ValueError
    fits = min(labels, default=0) >= 0 and max(labels, default=0) < 256
    return np.array(labels, BYTE if fits else np.int64)


FORMATS = [
    Format(
        "cifar-pickle",
        r"^(data_batch_\d+|test_batch)$",
        _sniff,
        FixedReader(_describe),
        has_signature=True,
    )
]
