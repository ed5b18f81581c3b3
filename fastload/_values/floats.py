"""How dtypes are named to the kernels, and the narrow floats that numpy itself lacks.

bfloat16 and the 8-bit floats are dtypes of the optional package ml_dtypes. Without it, each has a
stand-in: a struct of the same size, which lets its values be converted or put into a torch tensor.

Kernels take arrays of either kind only as bytes, because numpy refuses to describe the ml_dtypes
ones to the buffer protocol. Ask for a buffer without a format, or view the array as integers.
"""

import functools
import importlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Each narrow float, as ml_dtypes and torch name it, with its size and its name in the kernels.
# Those without a name in the kernels can only be copied.
NARROW_FLOATS: dict[str, tuple[int, str | None]] = {
    "bfloat16": (2, "bf16"),
    "float8_e4m3fn": (1, "f8e4m3"),
    "float8_e5m2": (1, "f8e5m2"),
    "float8_e4m3fnuz": (1, None),
    "float8_e5m2fnuz": (1, None),
    "float8_e8m0fnu": (1, None),
}
NUMPY_NUMBERS = frozenset(("b1", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"))

# Plain void dtypes of one size would equal each other, whatever metadata they carried.
STAND_INS = {
    name: np.dtype([(f"{name} bits", f"V{size}")]) for name, (size, _) in NARROW_FLOATS.items()
}
_STOOD_FOR = {dtype: name for name, dtype in STAND_INS.items()}


@functools.cache
def float_dtype(name: str) -> np.dtype[Any]:
    """The dtype for a key of `NARROW_FLOATS`: that of ml_dtypes, or else the stand-in."""
    stand_in = STAND_INS[name]
    try:
        package = importlib.import_module("ml_dtypes")
    except ImportError:
        return stand_in
    # Older releases of ml_dtypes lack the newer floats.
    dtype: np.dtype[Any] = np.dtype(getattr(package, name, stand_in))
    return dtype


def narrow_name(dtype: np.dtype[Any]) -> str | None:
    """The key of `NARROW_FLOATS` for a dtype of ml_dtypes or a stand-in, and otherwise None."""
    if dtype.names:
        return _STOOD_FOR.get(dtype)
    name = dtype.type.__name__
    return name if name in NARROW_FLOATS else None


def is_stand_in(dtype: np.dtype[Any]) -> bool:
    """Whether this stands for a narrow float, so that an array of it is of no use to a caller."""
    return dtype in _STOOD_FOR


def is_numpy_number(dtype: np.dtype[Any]) -> bool:
    """Whether this is one of numpy's own bools, integers and floats of up to 64 bits."""
    return f"{dtype.kind}{dtype.itemsize}" in NUMPY_NUMBERS


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or narrow_name(dtype) is not None


def element_type(dtype: np.dtype[Any]) -> str | None:
    """The kernels' name for a dtype in either byte order, or None if they can only copy it."""
    if name := narrow_name(dtype):
        return NARROW_FLOATS[name][1]
    return f"{dtype.kind}{dtype.itemsize}" if is_numpy_number(dtype) else None


def is_target(dtype: np.dtype[Any]) -> bool:
    """Whether the kernels can convert other dtypes to this one."""
    return is_numpy_number(dtype) or narrow_name(dtype) == "bfloat16"


def rounded(values: ArrayLike, dtype: np.dtype[Any]) -> NDArray[Any]:
    """`astype` for numbers that aren't NaN, which gives bfloat16 even without ml_dtypes."""
    with np.errstate(over="ignore"):
        if narrow_name(dtype) != "bfloat16":
            return np.array(values, dtype)
        return (_bfloat16_bits(values) >> 16).astype(np.uint16).view(dtype)


def nearest(value: float, dtype: np.dtype[Any]) -> float:
    """What a number that isn't NaN becomes as bfloat16, or as one of numpy's floats."""
    with np.errstate(over="ignore"):
        if narrow_name(dtype) != "bfloat16":
            return float(dtype.type(value))
        return float(_bfloat16_bits([value]).view(np.float32)[0])


def _bfloat16_bits(values: ArrayLike) -> NDArray[np.uint32]:
    """The bits of the float32s that equal the nearest bfloat16s. Ties go to even."""
    bits = np.array(values, np.float32).view(np.uint32)
    bits += 0x7FFF + (bits >> 16 & 1)
    bits &= 0xFFFF0000
    return bits
