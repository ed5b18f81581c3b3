"""A torch module's own tensors, and the parts of each that this rank holds."""

import sys
from importlib import import_module
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from fastload._values.tensors import torch_module
from fastload._weights.targets import FSDP1_ADVICE, META_ADVICE, is_distributed


class LocalPart(NamedTuple):
    """A tensor to fill, and the slices of the stored one that go there. None stands for all."""

    target: Any
    slices: tuple[slice, ...] | None


def state_of(model: Any) -> dict[str, Any]:
    """The module's state dict, with its parameters themselves, so that tied ones are identical."""
    if not isinstance(model, torch_module().nn.Module):
        raise TypeError(f"load_into fills a torch.nn.Module, not {type(model).__name__}")
    # Under FSDP1, `state_dict` would gather the whole model, and wait for every other rank.
    fsdp = sys.modules.get("torch.distributed.fsdp")
    if fsdp and any(isinstance(each, fsdp.FullyShardedDataParallel) for each in model.modules()):
        raise ValueError(f"FullyShardedDataParallel can't be filled in place. {FSDP1_ADVICE}")
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if tensor.is_meta:
            raise ValueError(f"{name!r} is a meta tensor, which has no memory. {META_ADVICE}")
    state: dict[str, Any] = model.state_dict(keep_vars=True)
    return state


def require_own(model: Any, state: dict[str, Any]) -> None:
    """Refuse what a hook or `get_extra_state` has made, unless it is a view of the model's."""
    own = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
    made = {name: value for name, value in state.items() if id(value) not in own}
    storages = set(map(_storage, own.values())) - {None} if made else set()
    for name, value in made.items():
        if _storage(value) not in storages:
            raise ValueError(
                f"the model's state_dict gives a copy for {name!r}, so it can't be filled in "
                "place. Use model.load_state_dict(fastload.torch.load(source))."
            )


def _storage(value: Any) -> object:
    if not isinstance(value, torch_module().Tensor):
        return None
    return local_tensor(value).untyped_storage()


def local_tensor(tensor: Any) -> Any:
    return tensor.detach().to_local() if is_distributed(tensor) else tensor


def local_parts(name: str, tensor: Any) -> list[LocalPart]:
    """A shard is one box of the whole tensor, or several if it is strided, or none if empty."""
    if not is_distributed(tensor):
        return [LocalPart(tensor, None)]
    if any(placement.is_partial() for placement in tensor.placements):
        raise ValueError(f"{name!r} is a partial sum on each rank, so no rank has a shard to read")
    local = local_tensor(tensor)
    if local.shape == tensor.shape:
        return [LocalPart(local, None)]
    if not local.numel():
        return []
    indices = _indices_by_axis(tensor)
    if tuple(map(len, indices)) != local.shape:
        raise ValueError(
            f"{name!r} has shape {tuple(local.shape)} on this rank, which doesn't follow from its "
            f"placements, {tensor.placements}. Fill the model before it is sharded."
        )
    parts = []
    for runs in product(*map(_runs, indices)):
        here, stored = zip(*runs, strict=True)
        parts.append(LocalPart(local[here], stored))
    return parts


def _indices_by_axis(tensor: Any) -> list[Any]:
    """Which indices of the whole tensor this rank has. torch tells, by sharding their numbers."""
    torch, dtensor = torch_module(), import_module("torch.distributed.tensor")
    found = []
    for axis, length in enumerate(tensor.shape):
        placements = [
            each
            if getattr(each, "dim", None) in (axis, axis - tensor.ndim)
            else dtensor.Replicate()
            for each in tensor.placements
        ]
        shape = [1] * tensor.ndim
        shape[axis] = length
        # Without a source rank, each rank cuts its own copy, and nothing is sent.
        numbers = dtensor.distribute_tensor(
            torch.arange(length).view(shape), tensor.device_mesh, placements, src_data_rank=None
        )
        found.append(numbers.to_local().flatten().cpu().numpy())
    return found


def _runs(indices: Any) -> list[tuple[slice, slice]]:
    """Each run of consecutive indices, as a slice of the shard and one of the whole tensor."""
    edges = [0, *(np.flatnonzero(np.diff(indices) != 1) + 1).tolist(), len(indices)]
    return [
        (slice(start, stop), slice(int(indices[start]), int(indices[stop - 1]) + 1))
        for start, stop in pairwise(edges)
    ]
