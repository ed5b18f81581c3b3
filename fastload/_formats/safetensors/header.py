"""The header of a safetensors file, and the index of a checkpoint that has several.

A file is a little-endian uint64 size, that many bytes of JSON, and then the data. The JSON gives
each tensor's name a `dtype`, a `shape` and two `data_offsets`, which count from the start of the
data. The name `__metadata__` maps strings to strings instead. Tensors are little-endian and in
C order, and they tile the data exactly, in any order.

An index is a JSON object whose `weight_map` gives the file of each tensor.
"""

import codecs
import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastload._formats.safetensors.strict_json import Pairs, as_dict, decode, quoted
from fastload._values.arrays import DType, Int64s, Shape
from fastload._values.errors import LimitError
from fastload._values.floats import NARROW_FLOATS, float_dtype, narrow_name

MOST_AXES = 32
# With fewer elements than this, a tensor's size in bits fits an int64.
MOST_ELEMENTS = 1 << 56
ENTRY_KEYS = ("dtype", "shape", "data_offsets")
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


class TensorEntry(NamedTuple):
    name: str
    code: str
    shape: Shape
    start: int
    stop: int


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


def parse(text: bytes, data_size: int | None) -> Header:
    """Validate a header's JSON whole. `data_size` is how many bytes follow it, if that is known."""
    pairs = decode(text)
    if not isinstance(pairs, tuple):
        raise ValueError("the header is not a JSON object")
    metadata = _metadata([value for name, value in pairs if name == METADATA])
    entries = as_dict(pairs)
    entries.pop(METADATA, None)
    tensors = [_tensor(name, entry) for name, entry in entries.items()]
    tensors.sort(key=lambda tensor: (tensor.start, tensor.stop))
    header = Header(
        metadata,
        names=[tensor.name for tensor in tensors],
        codes=[tensor.code for tensor in tensors],
        shapes=[tensor.shape for tensor in tensors],
        starts=np.array([tensor.start for tensor in tensors], np.int64),
        stops=np.array([tensor.stop for tensor in tensors], np.int64),
    )
    _check_tiling(header, data_size)
    return header


def _metadata(values: list[Any]) -> dict[str, str]:
    if values in ([], [None]):
        return {}
    if len(values) == 1 and isinstance(values[0], tuple):
        metadata = as_dict(values[0])
        if all(isinstance(value, str) for value in metadata.values()):
            return metadata
    raise ValueError(f"{METADATA} must map strings to strings, and appear only once")


def _tensor(name: str, entry: Pairs) -> TensorEntry:
    known = [pair for pair in entry if pair[0] in ENTRY_KEYS] if isinstance(entry, tuple) else []
    values = dict(known)
    if not len(values) == len(known) == len(ENTRY_KEYS):
        raise ValueError(
            f"tensor {quoted(name)} needs exactly one each of dtype, shape and data_offsets"
        )
    code, offsets = values["dtype"], values["data_offsets"]
    if not (isinstance(code, str) and code in CODES):
        raise ValueError(f"tensor {quoted(name)} has an unknown dtype, {code!r:.40}")
    shape = _shape(name, values["shape"])
    if not (_are_counts(offsets) and len(offsets) == 2):
        raise ValueError(
            f"the data_offsets of tensor {quoted(name)} are not two whole numbers from 0 to 10**18"
        )
    start, stop = offsets
    bits = math.prod(shape) * CODES[code][0]
    if bits != 8 * (stop - start):
        size = f"{bits:,} bits" if bits % 8 else f"{bits // 8:,} bytes"
        raise ValueError(
            f"tensor {quoted(name)} is {code} of shape {shape}, which takes {size}, "
            f"but its data_offsets are {start:,} and {stop:,}"
        )
    return TensorEntry(name, code, shape, start, stop)


def _shape(name: str, lengths: Any) -> Shape:
    if not _are_counts(lengths):
        raise ValueError(
            f"the shape of tensor {quoted(name)} is not a list of whole numbers from 0 to 10**18"
        )
    if len(lengths) > MOST_AXES:
        raise LimitError(f"tensor {quoted(name)} has more than {MOST_AXES} axes")
    # numpy needs the other axes of an empty array to multiply without overflow too.
    if math.prod(filter(None, lengths)) >= MOST_ELEMENTS:
        raise ValueError(
            f"the shape of tensor {quoted(name)} overflows: its lengths multiply to 2**56 or more"
        )
    return tuple(lengths)


def _are_counts(value: object) -> bool:
    return isinstance(value, list) and set(map(type, value)) <= {int}


def _check_tiling(header: Header, data_size: int | None) -> None:
    ends = np.concatenate([[0], header.stops])
    wrong = header.starts != ends[:-1]
    if wrong.any():
        k = int(wrong.argmax())
        start, end = header.starts[k], ends[k]
        where = f"tensor {quoted(header.names[k])} starts at byte {start:,} of the data"
        if start > end:
            raise ValueError(f"{where}, after a gap of {start - end:,} bytes")
        other = quoted(header.names[k - 1])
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
    # Editors on Windows add the mark.
    index = decode(text.removeprefix(codecs.BOM_UTF8))
    pairs = as_dict(index).get("weight_map") if isinstance(index, tuple) else None
    if not (isinstance(pairs, tuple) and all(isinstance(file, str) for _, file in pairs)):
        raise ValueError("the index has no weight_map from the names of tensors to their files")
    files = as_dict(pairs)
    for file in dict.fromkeys(files.values()):
        if not _stays_inside(file):
            raise ValueError(f"the index names {quoted(file)}, which is not a file in its folder")
    return files


def _stays_inside(file: str) -> bool:
    """Whether a path stays in its folder on every system, so that all read an index alike."""
    *folders, name = file.split("/")
    # Windows drops the dots and spaces that end a name, and a colon starts a drive or a URL.
    named = all(part == "." or part.strip(". ") for part in folders) and name.strip(". ")
    return bool(named) and not any(mark in file for mark in "\\:\0")


def serialise(tensors: Mapping[str, tuple[str, Shape]]) -> tuple[bytes, list[str]]:
    """All that precedes the data, and the order in which the tensors must follow.

    `tensors` gives each name a code and a shape. The widest elements go first and the header is
    padded, so that every tensor is aligned for readers that map the file.
    """
    entries: dict[str, Any] = {}
    order = sorted(tensors, key=lambda name: -CODES[tensors[name][0]][0])
    stop = 0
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
