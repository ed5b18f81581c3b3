"""numpy's array file. `numpy.lib.format` has the full specification.

The magic `\\x93NUMPY`, two version bytes, and the header's length (uint16 in version 1, uint32 in 2
and 3). The header is a Python dict literal with `descr`, `fortran_order` and `shape`, in Latin-1
(UTF-8 in version 3). The data follows at once. Bytes after it are ignored, as numpy does, but a
second array there is an error.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from math import prod
from typing import Any, BinaryIO

import numpy as np

from fastload._core.schema import Name
from fastload._formats import literal
from fastload._formats.columns import dense, first_of, write_array
from fastload._formats.format import Batch, Fit, Format
from fastload._formats.mistaken import by_looks
from fastload._formats.readers.fixed import FixedReader
from fastload._storage.probe import Probe
from fastload._tables.shards import Field, FixedShard, Record
from fastload._values.arrays import DType, Shape, c_strides
from fastload._values.errors import FormatError, LimitError

MAGIC = b"\x93NUMPY"
LONGEST_HEADER = 1 << 20
MOST_AXES = 32
# numpy evaluates parts of fancier type strings, and its own writer never produces them.
TYPE_STRING = re.compile(
    r"[<>|=]?(\?|[biufcSUVO][0-9]{0,10}|[mM]8(\[\w{1,12}\])?|(u?int|float|complex|bool)[0-9]*)"
)

# The record, where the data starts, the count, and whether the array has rank 0.
Header = tuple[Record, int, int, bool]
MOST_KNOWN = 1024
_known: dict[tuple[Name, bytes], Header] = {}


@lru_cache(maxsize=256)
def array_record(name: Name, dtype: DType, shape: Shape, fortran: bool) -> Record:
    """The record of an array that is stored whole. Its first axis counts the records."""
    size = dtype.itemsize * prod(shape[1:])
    if fortran and shape and shape[0] * size:
        stride, *strides = reversed(c_strides(shape[::-1], dtype.itemsize))
        return Record((Field(name, dtype, shape[1:], 0, tuple(strides)),), stride, size)
    return Record(
        (Field(name, dtype, shape[1:], 0, c_strides(shape[1:], dtype.itemsize)),), size, size
    )


def _sniff(probe: Probe) -> Fit:
    return Fit.CERTAIN if probe.head.startswith(MAGIC) else Fit.NO


def describe(probe: Probe, name: Name = None) -> list[FixedShard]:
    # Shards mostly repeat one header, so each is read only once.
    head = probe.head
    text = head[: 10 + int.from_bytes(head[8:10], "little")]
    key = name, text
    found = _known.get(key) or _read_header(probe, name)
    record, offset, count, scalar = found
    if key not in _known and len(text) == offset:
        if len(_known) >= MOST_KNOWN:
            _known.clear()
        _known[key] = found
    return [
        FixedShard(
            probe.source, record, offset, count, allows_surplus=True, scalar=scalar, sequel=MAGIC
        )
    ]


def _read_header(probe: Probe, name: Name) -> Header:
    start = probe.header(10, "the start of an npy file")
    if start[:6] != MAGIC and name is None:
        cause = by_looks(probe) or (
            "it is damaged, or it holds bare tokens, as OLMo's and Dolma's files do. "
            'format=Layout("<u2") or Layout("<u4") reads those.'
        )
        problem = f"npy starts with {MAGIC!r}, not with {start[:6]!r}: {cause}"
        raise probe.source.error(problem, offset=0)
    if start[:6] != MAGIC or start[6:8] not in (b"\1\0", b"\2\0", b"\3\0"):
        problem = (
            f"npy starts with {MAGIC!r} and a version from 1.0 to 3.0, not with {start[:8]!r}."
        )
        raise probe.source.error(f"{problem} It is damaged, or another format.", offset=0)
    offset = 10 if start[6] == 1 else 12
    length = int.from_bytes(probe.header(offset - 8, "the header's length", 8), "little")
    if length > LONGEST_HEADER:
        problem = f"the header claims {length:,} bytes, but the limit is {LONGEST_HEADER:,}."
        raise probe.source.error(problem, offset=8, kind=LimitError)
    text = probe.header(length, "the header", offset)
    if text.endswith(b"\r"):
        raise probe.source.error(
            "its line feeds were turned into CR LF, which shifts the data. Copy it again in binary "
            "mode; in Git, mark it as binary.",
            offset=offset + length - 1,
        )
    try:
        dtype, shape, fortran = _parse(text, "utf8" if start[6] == 3 else "latin1")
    except (ValueError, TypeError, OverflowError, DeprecationWarning) as error:
        kind = LimitError if isinstance(error, LimitError) else FormatError
        problem = f"the header can't be used: {str(error)[:200]}."
        raise probe.source.error(problem, offset=offset, kind=kind) from None
    return array_record(name, dtype, shape, fortran), offset + length, prod(shape[:1]), not shape


def _parse(text: bytes, encoding: str) -> tuple[DType, Shape, bool]:
    header = literal.parse(text.decode(encoding))
    if not isinstance(header, dict) or header.keys() != {"descr", "fortran_order", "shape"}:
        raise ValueError("it must be a dict of descr, fortran_order and shape")
    shape, fortran = header["shape"], header["fortran_order"]
    if not isinstance(shape, tuple) or not all(type(n) is int and 0 <= n < 1 << 63 for n in shape):
        raise ValueError("its shape must be a tuple of lengths")
    if len(shape) > MOST_AXES:
        raise LimitError(f"it has more than {MOST_AXES} axes")
    if not isinstance(fortran, bool):
        raise ValueError("its fortran_order must be True or False")
    _check_descr(header["descr"])
    dtype = np.lib.format.descr_to_dtype(header["descr"])
    if dtype.hasobject:
        raise ValueError(
            "it holds Python objects, and loading those would run a pickle. If you trust the file, "
            "numpy.load(allow_pickle=True) reads it"
        )
    if dtype.shape:
        raise ValueError("its dtype has axes of its own")
    return dtype, shape, fortran


def _check_descr(descr: Any) -> None:
    if isinstance(descr, list) and all(type(f) is tuple and len(f) in (2, 3) for f in descr):
        for field in descr:
            _check_descr(field[1])
    elif isinstance(descr, tuple) and len(descr) == 2 and isinstance(descr[1], tuple):
        _check_descr(descr[0])  # A subarray of subarrays.
    elif not (isinstance(descr, str) and TYPE_STRING.fullmatch(descr)):
        raise ValueError(f"{descr!r:.60} is not a dtype")


def header(dtype: DType, shape: Shape) -> bytes:
    """Its size doesn't depend on the first length, so that can be filled in afterwards."""
    descr = np.lib.format.dtype_to_descr(dtype)
    try:
        _check_descr(descr)
    except ValueError:
        raise ValueError(f"npy can't hold {dtype}") from None
    text = repr({"descr": descr, "fortran_order": False, "shape": shape})
    text += " " * (20 - len(str(prod(shape[:1]))))
    version = 3
    if text.isascii():
        version = 1 if len(text) < 65_000 else 2
    width = 2 if version == 1 else 4
    body = text.encode()
    body += b" " * (-(len(body) + 9 + width) % 64) + b"\n"
    if len(body) > LONGEST_HEADER or len(shape) > MOST_AXES:
        raise ValueError("the array has too many fields or axes to be loaded again")
    return MAGIC + bytes([version, 0]) + len(body).to_bytes(width, "little") + body


def _write(file: BinaryIO, batches: Iterable[Batch]) -> None:
    first, batches = first_of(batches)
    dtype, shape = dense(first).dtype, dense(first).shape
    write_array(file, batches, dtype, lambda n: header(dtype, (n, *shape[1:]) if shape else ()))


FORMATS = [Format("npy", r"\.npy$", _sniff, FixedReader(describe), _write, has_signature=True)]
