"""Arrays and torch tensors as views of each other. torch is imported only once a tensor is seen."""

import functools
import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload._values.floats import NARROW_FLOATS, float_dtype, narrow_name


@functools.cache
def torch_module() -> Any:
    return importlib.import_module("torch")


def is_on_accelerator(value: Any) -> bool:
    return not getattr(value, "is_cpu", True)


def torch_name(dtype: Any) -> str:
    """A torch dtype's name, which is also its name in numpy or ml_dtypes."""
    return str(dtype).removeprefix("torch.")


def torch_dtype(dtype: np.dtype[Any]) -> Any:
    return getattr(torch_module(), narrow_name(dtype) or dtype.name)


def array_of(tensor: Any) -> NDArray[Any]:
    """An array that shares a CPU tensor's memory."""
    tensor, name = tensor.detach(), torch_name(tensor.dtype)
    if name not in NARROW_FLOATS:
        return np.asarray(tensor.numpy())
    bits = tensor.view(getattr(torch_module(), f"int{8 * tensor.element_size()}"))
    return np.asarray(bits.numpy().view(float_dtype(name)))


def tensor_of(array: NDArray[Any]) -> Any:
    """A tensor that shares an array's memory."""
    if narrow_name(array.dtype) is None:
        return torch_module().from_numpy(array)
    bits = torch_module().from_numpy(array.view(f"i{array.itemsize}"))
    return bits.view(torch_dtype(array.dtype))


def mark_changed(tensor: Any) -> None:
    """Make a backward pass that saved this tensor raise, rather than use the new values."""
    if hasattr(type(tensor), "_version"):
        torch_module().autograd.graph.increment_version(tensor)
