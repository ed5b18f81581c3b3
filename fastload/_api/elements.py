"""`assert_all` and `fill_uniform`, which visit every element of any strided view."""

import math
from collections.abc import Callable
from numbers import Real
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fastload._core.conversion import float_at_most, integer_range
from fastload._core.options import Settings
from fastload._kernels import elements
from fastload._kernels.executor import for_each
from fastload._values.arrays import Array, DType, native, whole_number, writable_array
from fastload._values.errors import CheckError
from fastload._values.floats import is_numpy_number
from fastload._values.types import Tensor, Writable

# The bytes that a kernel visits between returns to Python.
TASK_SIZE = 8 << 20
Filled = TypeVar("Filled", bound=Writable)


def assert_all(array: ArrayLike | Tensor, error_msg: str = "") -> None:
    """Raise `CheckError` for the first zero in C order. An empty array passes.

    Parameters
    ----------
    array
        An array or CPU tensor of bool, integers or floats, with any strides.
    error_msg
        What the error should say.

    Examples
    --------
    >>> fl.assert_all(np.array([4, 0, 2]) < 3, "too large")
    Traceback (most recent call last):
    fastload.CheckError: Assert failed for element 0 in tensor, value: 0
    Error message: too large
    """
    array = np.asarray(array.detach() if hasattr(array, "detach") else array)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"assert_all needs bool, integers or floats, not {array.dtype}")
    mask = _value_bits(array.dtype)

    def search(view: Array, start: int, stop: int) -> None:
        if (index := elements.find_zero(view, mask, start, stop)) >= 0:
            value = view.flat[index].item()
            raise CheckError(index, 0 if value is False else value, error_msg)

    if not array.flags.c_contiguous:
        # Memory order is quicker, and the order only matters once there is a zero.
        axes = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
        try:
            return _visit(array.transpose(axes), search)
        except CheckError:
            pass
    _visit(array, search)


def _value_bits(dtype: DType) -> bytes:
    """The bits of an element that make it non-zero: all but a float's sign and padding."""
    bits = 8 * dtype.itemsize
    if dtype.kind == "f":
        # x86's long double is 80 bits, stored in more.
        bits = (80 if np.finfo(dtype).nmant == 63 else bits) - 1
    return ((1 << bits) - 1).to_bytes(dtype.itemsize, "little" if dtype.isnative else "big")


def fill_uniform(out: Filled, low: float, high: float, *, seed: int = 0) -> Filled:
    """Fill any writable view with stand-in data from [low, high), and return it.

    A view gets the same values as a contiguous array of its shape; nothing outside it is touched.

    Parameters
    ----------
    out
        An array or CPU tensor.
    low, high
        The least value, and the first that is too large.
    seed
        The same seed gives the same values.

    Examples
    --------
    >>> padded = np.zeros((3, 4), "int8")
    >>> view = fl.fill_uniform(padded[1:-1, 1:-1], 5, 6)
    >>> padded[1]
    array([0, 5, 5, 0], dtype=int8)
    """
    array = writable_array(out)
    seed = whole_number("seed", seed) % (1 << 64)
    dtype = native(array.dtype)
    if not is_numpy_number(dtype):
        raise ValueError(f"fill_uniform needs bool, integers or floats, not {dtype}")
    if not all(isinstance(limit, Real) and abs(limit) < math.inf for limit in (low, high)):
        raise ValueError(f"low and high must be finite numbers, not {low!r} and {high!r}")
    low, high = (limit.item() if isinstance(limit, np.generic) else limit for limit in (low, high))
    if dtype.kind == "f":
        least, greatest = -float_at_most(-low, dtype), float_at_most(high, dtype)
        if greatest >= high:
            greatest = float_at_most(math.nextafter(high, -math.inf), dtype)
        fits = max(-low, high) <= float(np.finfo(dtype).max)
    else:
        least, greatest = math.ceil(low), math.ceil(high) - 1
        fits = integer_range(dtype)[0] <= least and greatest <= integer_range(dtype)[1]
    if not fits or least > greatest:
        raise ValueError(f"[{low}, {high}) is empty, or doesn't fit {dtype}")

    def fill(view: Array, start: int, stop: int) -> None:
        if dtype.kind == "f":
            elements.fill_floats(view, seed, low, high, least, greatest, start, stop)
        else:
            span = int(greatest - least + 1) % (1 << 64)
            elements.fill_integers(view, seed, int(least) % (1 << 64), span, start, stop)

    _visit(array, fill)
    if not array.dtype.isnative:
        array.byteswap(inplace=True)
    return out


def _visit(array: Array, work: Callable[[Array, int, int], None]) -> None:
    view = array.reshape(-1) if array.flags.c_contiguous else array
    step = TASK_SIZE // array.itemsize
    starts = range(0, view.size, step)
    threads = Settings().threads_for(array.nbytes) if len(starts) > 1 else 1
    for_each(starts, lambda start, _: work(view, start, min(start + step, view.size)), threads)
