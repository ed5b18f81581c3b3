"""The header of a safetensors file, and the index of a checkpoint that has several.

A file is a little-endian uint64 size, that many bytes of JSON, and then the data. The JSON gives
each tensor's name a `dtype`, a `shape` and two `data_offsets`, which count from the start of the
data. The name `__metadata__` maps strings to strings instead. Tensors are little-endian and in
C order, and they tile the data exactly, in any order.

An index is a JSON object whose `weight_map` gives the file of each tensor.
"""

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastload._kernels.safetensors import (
    COLUMNS,
    DEEPEST,
    MOST_AXES,
    names_and_shapes,
    scan_header,
    scan_json,
)
from fastload._values.arrays import DType, Int64s, Shape
from fastload._values.errors import LimitError
from fastload._values.floats import NARROW_FLOATS, float_dtype, narrow_name

LARGEST_HEADER = 100_000_000
METADATA = "__metadata__"
# Each code's size in bits, and the name of its dtype if an array can hold it.
CODES: dict[str, tuple[int, str | None]] = {
    "BF16": (16, "bfloat16"),
    "F32": (32, "float32"),
    "F16": (16, "float16"),
    "F64": (64, "float64"),
    "I64": (64, "int64"),
    "I32": (32, "int32"),
    "I16": (16, "int16"),
    "I8": (8, "int8"),
    "U64": (64, "uint64"),
    "U32": (32, "uint32"),
    "U16": (16, "uint16"),
    "U8": (8, "uint8"),
    "BOOL": (8, "bool"),
    "C64": (64, "complex64"),
    "F8_E4M3": (8, "float8_e4m3fn"),
    "F8_E5M2": (8, "float8_e5m2"),
    "F8_E4M3FNUZ": (8, "float8_e4m3fnuz"),
    "F8_E5M2FNUZ": (8, "float8_e5m2fnuz"),
    "F8_E8M0": (8, "float8_e8m0fnu"),
    "F6_E2M3": (6, None),
    "F6_E3M2": (6, None),
    "F4": (4, None),
}
_CODE_OF = {name: code for code, (_, name) in CODES.items()}
_CODES = np.array(list(CODES), object)
_SPELLINGS = np.array(list(CODES), "S16").view(np.uint8).reshape(-1, 16)
_BITS = np.array([bits for bits, _ in CODES.values()], np.int64)
# No entry is shorter, so a header's size bounds the number of its tensors.
_SHORTEST_ENTRY = len('"":{"dtype":"U8","shape":[],"data_offsets":[0,1]}')

# What the kernel can find, in the order of its numbers from 1.
PROBLEMS: list[tuple[type[ValueError], str]] = [
    (ValueError, "the text is not valid JSON"),
    (LimitError, f"the JSON is nested more than {DEEPEST} deep"),
    (ValueError, "the header is not a JSON object"),
    (ValueError, f"{METADATA} must map strings to strings, and appear only once"),
    (ValueError, "tensor {} needs exactly one each of dtype, shape and data_offsets"),
    (ValueError, "tensor {} has an unknown dtype"),
    (ValueError, "the shape of tensor {} is not a list of whole numbers from 0 to 10**18"),
    (LimitError, f"tensor {{}} has more than {MOST_AXES} axes"),
    (ValueError, "the shape of tensor {} overflows: its lengths multiply to 2**56 or more"),
    (ValueError, "the data_offsets of tensor {} are not two whole numbers from 0 to 10**18"),
]


class Header(NamedTuple):
    """A file's metadata, and its tensors in the order of their data."""

    metadata: dict[str, str]
    names: list[str]
    codes: list[str]
    shapes: list[Shape]
    starts: Int64s
    stops: Int64s


def dtype_of(code: str) -> DType:
    """The dtype for a key of `CODES`. It is a stand-in where ml_dtypes is needed and missing."""
    bits, name = CODES[code]
    if name is None:
        raise ValueError(f"{code} values have {bits} bits each, which no array can hold")
    return float_dtype(name) if name in NARROW_FLOATS else np.dtype(name)


def code_of(dtype: DType) -> str:
    """The code for a dtype in either byte order."""
    code = _CODE_OF.get(narrow_name(dtype) or dtype.name)
    if code is None:
        raise ValueError(f"safetensors has no type for {dtype}")
    return code


def check_size(size: int) -> None:
    """Refuse a header or an index of `size` bytes, so that it needn't be read first."""
    if size > LARGEST_HEADER:
        raise LimitError(f"the JSON has {size:,} bytes, and the limit is {LARGEST_HEADER:,}")


def parse(text: bytes, data_size: int | None) -> Header:
    """Validate a header's JSON whole. `data_size` is how many bytes follow it, if that is known."""
    unescaped = _scannable(text)
    table = np.empty((len(text) // _SHORTEST_ENTRY + 1, COLUMNS), np.int64)
    problem, place, name, count, metadata = scan_header(unescaped, _SPELLINGS, table)
    if problem:
        raise _error(problem, text, place, unescaped[name].decode())
    table = table[:count]
    starts, stops = table[:, -2:].T
    if (starts[1:] != stops[:-1]).any():
        table = table[np.lexsort((stops, starts))]
    types, elements, starts, stops = table[:, -4:].T.copy()
    names, shapes = names_and_shapes(unescaped, table)
    if len(set(names)) != count:
        raise _repeated(names)
    pairs = _decode(text[metadata]) if metadata.stop else None
    header = Header(pairs or {}, names, _CODES[types].tolist(), shapes, starts, stops)
    _check_sizes(header, elements * _BITS[types])
    _check_tiling(header, data_size)
    return header


def _check_sizes(header: Header, bits: Int64s) -> None:
    wrong = (bits & 7 != 0) | (bits >> 3 != header.stops - header.starts)
    if wrong.any():
        k = int(wrong.argmax())
        size = f"{bits[k]:,} bits" if bits[k] & 7 else f"{bits[k] >> 3:,} bytes"
        raise ValueError(
            f"tensor {_quoted(header.names[k])} is {header.codes[k]} of shape {header.shapes[k]}, "
            f"which takes {size}, but its data_offsets are {header.starts[k]:,} and "
            f"{header.stops[k]:,}"
        )


def _check_tiling(header: Header, data_size: int | None) -> None:
    ends = np.concatenate([[0], header.stops])
    wrong = header.starts != ends[:-1]
    if wrong.any():
        k = int(wrong.argmax())
        start, end = header.starts[k], ends[k]
        where = f"tensor {_quoted(header.names[k])} starts at byte {start:,} of the data"
        if start > end:
            raise ValueError(f"{where}, after a gap of {start - end:,} bytes")
        other = _quoted(header.names[k - 1])
        raise ValueError(f"{where}, so it overlaps {other}, which ends at byte {end:,}")
    end = int(ends[-1])
    if data_size is not None and data_size < end:
        raise ValueError(
            f"the tensors take {end:,} bytes, but only {data_size:,} follow the header. "
            "The file may have been cut short."
        )
    if data_size is not None and data_size > end:
        raise ValueError(f"{data_size - end:,} spare bytes follow the last tensor")


def parse_index(text: bytes) -> dict[str, str]:
    """The file of each tensor of a checkpoint, as a relative path within the index's folder."""
    problem, place = scan_json(_scannable(text))
    if problem:
        raise _error(problem, text, place)
    index = _decode(text)
    files = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(files, dict) or not set(map(type, files.values())) <= {str}:
        raise ValueError("the index has no weight_map from the names of tensors to their files")
    for file in dict.fromkeys(files.values()):
        if not _stays_inside(file):
            raise ValueError(f"the index names {_quoted(file)}, which is not a file in its folder")
    return files


def _stays_inside(file: str) -> bool:
    """Whether a path stays in its folder on every system, so that all read an index alike."""
    *folders, name = file.split("/")
    # Windows drops the dots and spaces that end a name, and a colon starts a drive or a URL.
    named = all(part == "." or part.strip(". ") for part in folders) and name.strip(". ")
    return bool(named) and not any(mark in file for mark in "\\:\0")


def serialise(
    tensors: Mapping[str, tuple[str, Shape]], metadata: Mapping[str, str] | None = None
) -> tuple[bytes, list[str]]:
    """All that precedes the data, and the order in which the tensors must follow.

    `tensors` gives each name a code and a shape. The widest elements go first and the header is
    padded, so that every tensor is aligned for readers that map the file.
    """
    entries: dict[str, Any] = {}
    if metadata is not None:
        if not all(isinstance(part, str) for pair in metadata.items() for part in pair):
            raise ValueError("safetensors metadata must map strings to strings")
        entries[METADATA] = dict(metadata)
    order, stop = sorted(tensors, key=lambda name: -CODES[tensors[name][0]][0]), 0
    for name in order:
        if not isinstance(name, str) or name == METADATA:
            raise ValueError(f"a tensor's name is a string other than {METADATA}, not {name!r}")
        code, shape = tensors[name]
        start, stop = stop, stop + math.prod(shape) * CODES[code][0] // 8
        entries[name] = {"dtype": code, "shape": shape, "data_offsets": (start, stop)}
    text = json.dumps(entries, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    parse(text, stop)  # Nothing is written that could not be read again.
    return len(text).to_bytes(8, "little") + text, order


def _scannable(text: bytes) -> bytearray:
    """A copy for the kernel to unescape, once the text is known to be UTF-8 of a sane size."""
    check_size(len(text))
    try:
        if not text.isascii():
            text.decode()
    except UnicodeDecodeError as error:
        raise ValueError(f"the text is not UTF-8 (at byte {error.start:,} of the JSON)") from None
    return bytearray(text)


def _decode(text: bytes) -> Any:
    """JSON that the kernel has accepted. Its numbers aren't used, and huge integers are slow."""
    return json.loads(text.decode(), object_pairs_hook=_unique, parse_int=float)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) != len(pairs):
        raise _repeated(name for name, _ in pairs)
    return found


def _repeated(names: Iterable[str]) -> ValueError:
    [(name, count)] = Counter(names).most_common(1)
    return ValueError(f"the name {_quoted(name)} appears {count:,} times")


def _error(problem: int, text: bytes, place: int, name: str = "") -> ValueError:
    kind, sentence = PROBLEMS[problem - 1]
    rest = text[place : place + 24].decode(errors="replace")
    found = f"which goes on with {rest!r}" if rest else "where it ends"
    return kind(f"{sentence.format(_quoted(name))} (at byte {place:,} of the JSON, {found})")


def _quoted(name: str) -> str:
    return repr(name if len(name) <= 200 else name[:200] + "...")
