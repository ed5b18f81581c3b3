"""Batches as torch tensors, split among the ranks of `torch.distributed`."""

import os
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from fastload import Batches, Dataset

__all__ = ["Loader"]


class Loader(Batches):
    """`Batches` whose numeric arrays arrive as tensors, without a copy.

    `batches_options` are those of `Dataset.batches`. The rank and world size default to those of
    `torch.distributed`. `transform` still sees numpy arrays; `Ragged` columns stay as they are.

    >>> from fastload.torch import Loader
    >>> next(iter(Loader(fl.open(np.arange(4.0)), 2)))
    tensor([0., 1.], dtype=torch.float64)
    """

    def __init__(
        self,
        ds: Dataset,
        batch_size: int,
        *,
        pin_memory: bool = False,
        device: Any = None,
        **batches_options: Any,
    ) -> None:
        super().__init__(ds, batch_size, **(_ranks(batches_options) | batches_options))
        self._device = None if device is None else torch.device(device)
        self._pin_memory = pin_memory and torch.cuda.is_available()
        if pin_memory and not self._pin_memory:
            warnings.warn("pin_memory does nothing without a CUDA device", stacklevel=2)

    def __iter__(self) -> Iterator[Any]:
        # On the consumer's thread, because CUDA's current device and stream belong to a thread.
        return (self._tensors(batch) for batch in super().__iter__())

    def _tensors(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._tensors(each) for name, each in value.items()}
        if isinstance(value, list | tuple):
            items = map(self._tensors, value)
            return getattr(value, "_make", type(value))(items)
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
            # A transform may have flipped an axis, which torch can't represent.
            flipped = min(value.strides, default=0) < 0
            value = torch.from_numpy(value.copy() if flipped else value)
        if not isinstance(value, torch.Tensor):
            return value
        value = value.pin_memory() if self._pin_memory else value
        return (
            value if self._device is None else value.to(self._device, non_blocking=self._pin_memory)
        )


def _ranks(options: dict[str, Any]) -> dict[str, Any]:
    if options.get("world_size") == 1 or {"rank", "world_size"} <= options.keys():
        return {}
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return {
            "rank": torch.distributed.get_rank(),
            "world_size": torch.distributed.get_world_size(),
        }
    if int(os.environ.get("WORLD_SIZE") or 1) > 1:
        raise ValueError(
            "WORLD_SIZE is set but there is no process group, so every rank would get the same "
            "records. Call torch.distributed.init_process_group first, or pass rank and world_size."
        )
    return {}
