"""What each grey level becomes under a `Convert`, worked out once for every pixel."""

import numpy as np
from numpy.typing import NDArray

from fastload._values.arrays import Array
from fastload._values.convert import Convert
from fastload._values.floats import rounded


def tabulate(convert: Convert, channels: int) -> tuple[Array, NDArray[np.float32] | None]:
    """The value of each level in each channel, and factors that compute those values, if any do.

    The factors are an a, b and c for each channel, such that `level * a + (level * b + c)` in
    float32 gives the very bits of the table. The arithmetic is that of any other converted field.
    """
    levels = np.tile(np.arange(256, dtype=np.uint8), (channels, 1))
    factors = np.zeros((3, channels, 1), np.float32)
    with np.errstate(all="ignore"):
        if (convert.mean, convert.std) != (0, 1):
            mean, std = (np.reshape(values, (-1, 1)) for values in (convert.mean, convert.std))
            factors[0] = scale = 1 / (convert.divide * std)
            factors[2] = shift = -mean / std
            table = rounded(levels * scale + shift, convert.dtype)
            single = levels * factors[0] + factors[2]
            if convert.dtype == np.float32 and np.isfinite(single).all():
                table = single
        else:
            # numpy, too, divides the 16-bit floats in single precision.
            wide = np.dtype(np.float64 if convert.dtype == np.float64 else np.float32)
            table = rounded(levels.astype(wide) / wide.type(convert.divide), convert.dtype)
            # With its last eight bits cleared, the inverse times any level is exact.
            factors[0] = 1 / convert.divide
            factors.view(np.uint32)[0] &= 0xFFFFFF00
            factors[1] = 1 / convert.divide - factors[0].astype(np.float64)
        computed = levels * factors[0] + (levels * factors[1] + factors[2])
    if table.dtype == np.float32 and computed.tobytes() == table.tobytes():
        return table, np.ascontiguousarray(factors[..., 0].T)
    return table, None


def tabulate_deep(convert: Convert, channels: int) -> Array:
    """The value of each level of 16 bits in each channel. As a float, white is 255 at any depth."""
    levels = np.tile(np.arange(1 << 16), (channels, 1))
    return scaled(levels if convert.dtype.kind in "iu" else levels / 257, convert)


def scaled(values: Array, convert: Convert) -> Array:
    """`values` under a `Convert`. If it has channels, they are the first of two axes."""
    if convert.dtype.kind in "biu":
        return values.astype(convert.dtype)
    mean, std = (np.reshape(each, (-1, 1)) for each in (convert.mean, convert.std))
    result = (values.astype(np.float64) / convert.divide - mean) / std
    return rounded(result.reshape(values.shape), convert.dtype)
