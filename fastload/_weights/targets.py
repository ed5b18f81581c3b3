"""Checking the arrays and tensors that a load fills, before any is written."""

from contextvars import ContextVar
from typing import Any

from fastload._core.schema import Name, label
from fastload._values.arrays import DType, writable_array
from fastload._values.floats import is_stand_in, narrow_name
from fastload._values.tensors import is_on_accelerator

# While `fastload.torch.load` calls `load`, this is the device that the results are meant for.
TORCH_DEVICE: ContextVar[Any] = ContextVar("TORCH_DEVICE", default=None)

META_ADVICE = (
    "Build the model on a real device. A transformers model skips its random initialisation if "
    "it is built inside no_init_weights(), from transformers.initialization; call its "
    "tie_weights() afterwards. to_empty is not enough: it leaves unset the buffers that no "
    "checkpoint holds, such as rotary frequencies."
)
FSDP1_ADVICE = (
    "Fill the model before it is wrapped, or shard it with fully_shard and use "
    "fastload.torch.load_into."
)


def require_usable(name: Name, dtype: DType) -> None:
    """Refuse to make an array whose dtype numpy lacks, unless it is to become a tensor."""
    if is_stand_in(dtype) and TORCH_DEVICE.get() is None:
        raise ImportError(
            f"{label(name)} would be an array of {narrow_name(dtype)}, which needs ml_dtypes: pip "
            'install ml_dtypes. Or use convert="float32", out= tensors or fastload.torch.load.'
        )


def is_distributed(value: Any) -> bool:
    """Whether it is a DTensor. Importing that class takes a second."""
    return hasattr(value, "device_mesh")


def require_whole(value: Any) -> None:
    """Refuse what the state dict of a sharded model holds."""
    if is_distributed(value):
        raise ValueError(
            "out has a DTensor, of which each rank holds only a shard. "
            "Use fastload.torch.load_into(model, source)."
        )
    # FSDP1 marks the copies in a full state dict. Its other kinds hold ShardedTensors.
    if hasattr(value, "_has_been_cloned") or hasattr(value, "local_shards"):
        raise ValueError(
            "out is a state dict of FullyShardedDataParallel, which holds copies, so the model "
            f"would stay as it is. {FSDP1_ADVICE}"
        )


def target_of(value: Any) -> Any:
    """An array that is safe to fill, or else a tensor on an accelerator."""
    require_whole(value)
    if not is_on_accelerator(value):
        return writable_array(value)
    if value.is_meta:
        raise ValueError(f"out has a meta tensor, which has no memory. {META_ADVICE}")
    return value.detach()
