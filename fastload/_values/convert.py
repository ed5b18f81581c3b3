"""`Convert`: the dtype and scaling that a field gets while it is read."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastload._values.arrays import DType, as_dtype, native
from fastload._values.floats import is_float, nearest


@dataclass(frozen=True, init=False)
class Convert:
    """Compute `(x / divide - mean) / std` as `dtype`, in the same pass as the read.

    With `divide` alone, the result equals `x.astype(dtype) / divide` bit for bit.

    Parameters
    ----------
    dtype
        The result's type. Scaling needs a float.
    divide
        One number.
    mean, std
        Scalars, or one value for each channel.
    axis
        The axis of the channels, counted within a record.

    Examples
    --------
    >>> fl.load(bytes([0, 51, 255]), format=fl.Layout("u1"), convert=fl.Convert("f4", divide=255))
    array([0. , 0.2, 1. ], dtype=float32)
    """

    dtype: DType
    divide: float
    mean: float | tuple[float, ...]
    std: float | tuple[float, ...]
    axis: int

    def __init__(
        self,
        dtype: DTypeLike,
        *,
        divide: float = 1,
        mean: ArrayLike = 0,
        std: ArrayLike = 1,
        axis: int = 0,
    ) -> None:
        dtype = native(as_dtype(dtype))
        divisor, means, stds = (
            _numbers("divide", divide),
            _numbers("mean", mean),
            _numbers("std", std),
        )
        if isinstance(divisor, tuple):
            raise ValueError("divide is one number; use std for one value per channel")
        if not hasattr(axis, "__index__"):
            raise ValueError(f"axis must be an integer, not {axis!r}")
        if (divisor, means, stds) != (1, 0, 1):
            if not is_float(dtype) or dtype.itemsize == 1:
                raise ValueError(f"scaling needs a float dtype of 16 bits or more, not {dtype}")
            divisor = nearest(divisor, dtype)
            if not 0 < abs(divisor) < np.inf or not np.all(stds):
                raise ValueError(f"divide and std must be non-zero numbers that fit {dtype}")
        if isinstance(means, tuple) and isinstance(stds, tuple) and len(means) != len(stds):
            raise ValueError(f"mean has {len(means)} channels and std has {len(stds)}")
        vars(self).update(dtype=dtype, divide=divisor, mean=means, std=stds, axis=int(axis))


def _numbers(name: str, value: Any) -> float | tuple[float, ...]:
    array = np.asarray(value)
    if array.dtype.kind not in "iuf" or array.squeeze().ndim > 1 or not array.size:
        raise ValueError(f"{name} must be a number or a list of numbers, not {value!r}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, not {value!r}")
    return float(array.item()) if array.size == 1 else tuple(map(float, array.ravel()))
