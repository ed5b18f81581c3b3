"""The tf.train.Example workloads: their features, and an encoder that needs no protobuf."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numpy.random import Generator

Record = dict[str, Any]  # Values are bytes, arrays or lists; 2-D arrays are feature lists.


@dataclass(frozen=True)
class Spec:
    """The arguments of a `fastload.Feature`, from which each peer's description is made too."""

    dtype: Any
    shape: tuple[int | None, ...] = ()
    default: Any = None
    raw: bool = False


@dataclass(frozen=True)
class Schema:
    count: int
    record: Callable[[Generator], Record]
    features: dict[str, Spec]
    lists: dict[str, Spec] = field(default_factory=dict)


FLOATS = [f"dense_{i}" for i in range(13)]
INTEGERS = ["label", *(f"sparse_{i}" for i in range(26))]
# As in click logs, columns range from a flag to a 32-bit hash: varints of one to five bytes.
CARDINALITIES = np.geomspace(2, 2**32, len(INTEGERS)).astype(np.int64)
LABEL = {"label": Spec("int64")}


def _tabular(rng: Generator) -> Record:
    floats = rng.random((len(FLOATS), 1), np.float32)
    integers = rng.integers(CARDINALITIES)[:, None].tolist()
    return dict(zip(FLOATS + INTEGERS, [*floats, *integers], strict=True))


def _shuffled(rng: Generator) -> Record:
    items = list(_tabular(rng).items())
    return dict(items[i] for i in rng.permutation(len(items)))


def _absent(rng: Generator) -> Record:
    return {key: value for key, value in _tabular(rng).items() if rng.random() > 0.3}


def _images(rng: Generator) -> Record:
    return {"image": rng.bytes(3072), "label": _label(rng)}


def _tokens(rng: Generator) -> Record:
    return {"ids": rng.integers(50_257, size=rng.integers(32, 513)).tolist()}


def _strings(rng: Generator) -> Record:
    title, text = (rng.bytes(rng.integers(8, longest)) for longest in (64, 1024))
    return {"title": title, "text": text, "label": _label(rng)}


def _sequence(rng: Generator) -> Record:
    return {"label": _label(rng), "frames": rng.random((rng.integers(4, 33), 16), np.float32)}


def _label(rng: Generator) -> list[int]:
    return [int(rng.integers(10))]


def _columns(default: int | None = None) -> dict[str, Spec]:
    floats = dict.fromkeys(FLOATS, Spec("float32", default=default))
    return floats | dict.fromkeys(INTEGERS, Spec("int64", default=default))


SCHEMAS = {
    "tabular": Schema(200_000, _tabular, _columns()),
    "images": Schema(50_000, _images, {"image": Spec("uint8", (3, 32, 32), raw=True), **LABEL}),
    "tokens": Schema(50_000, _tokens, {"ids": Spec("int64", (None,))}),
    "strings": Schema(100_000, _strings, {"title": Spec(bytes), "text": Spec(bytes), **LABEL}),
    "sequence": Schema(50_000, _sequence, LABEL, lists={"frames": Spec("float32", (16,))}),
    "shuffled_keys": Schema(100_000, _shuffled, _columns()),
    "absent_keys": Schema(100_000, _absent, _columns(default=-1)),
}


@cache
def framed_records(schema: str, count: int) -> list[bytes]:
    rng = np.random.default_rng(0)
    return [_frame(_example(SCHEMAS[schema].record(rng))) for _ in range(count)]


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


_short_varint = cache(varint)


def _field(number: int, body: bytes) -> bytes:
    return _short_varint(number << 3 | 2) + _short_varint(len(body)) + body


def _feature(value: Any) -> bytes:
    if isinstance(value, bytes):
        return _field(1, _field(1, value))
    if isinstance(value, list):
        return _field(3, _field(1, b"".join(map(_short_varint, value))))
    if value.ndim == 1:
        return _field(2, _field(1, value.astype("<f4").tobytes()))
    return b"".join(_field(1, _feature(step)) for step in value)


def _example(record: Record) -> bytes:
    def entries(lists: bool) -> Iterator[bytes]:
        for key, value in record.items():
            if (getattr(value, "ndim", 1) == 2) == lists:
                yield _field(1, _field(1, key.encode()) + _field(2, _feature(value)))

    context, lists = b"".join(entries(False)), b"".join(entries(True))
    return _field(1, context) + (_field(2, lists) if lists else b"")


def _frame(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    return length + _check(length) + payload + _check(payload)


def _check(data: bytes) -> bytes:
    import google_crc32c  # Only generating needs it.

    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
