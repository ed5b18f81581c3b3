"""Checking the arrays and tensors that a load fills, before any is written."""

from contextvars import ContextVar
from typing import Any

from fastload._core.schema import Name, label
from fastload._values.arrays import DType, writable_array
from fastload._values.floats import is_stand_in, narrow_name
from fastload._values.tensors import is_on_accelerator

# While `fastload.torch.load` calls `load`, this is the device that the results are meant for.
TORCH_DEVICE: ContextVar[Any] = ContextVar("TORCH_DEVICE", default=None)


def require_usable(name: Name, dtype: DType) -> None:
    """Refuse to make an array whose dtype numpy lacks, unless it is to become a tensor."""
    if is_stand_in(dtype) and TORCH_DEVICE.get() is None:
        raise ImportError(
            f"{label(name)} would be an array of {narrow_name(dtype)}, which needs ml_dtypes: pip "
            'install ml_dtypes. Or use convert="float32", out= tensors or fastload.torch.load.'
        )


def target_of(value: Any) -> Any:
    """An array that is safe to fill, or else a tensor on an accelerator."""
    if not is_on_accelerator(value):
        return writable_array(value)
    if value.is_meta:
        raise ValueError("out has a meta tensor, which has no memory; call to_empty on the model")
    return value.detach()
