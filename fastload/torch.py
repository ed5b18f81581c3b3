"""Batches as torch tensors, split among the ranks of `torch.distributed`."""

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from types import SimpleNamespace
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from fastload import Batches, Dataset
from fastload._api.torch_load import load, load_into
from fastload._batching.processes import sign_of_several_ranks
from fastload._core.machine import process_group
from fastload._ranks.accelerate import accelerator_processes, announced
from fastload._ranks.groups import data_parallel_ranks, ranks_in
from fastload._values.types import BatchesOptions

try:
    import torch
except ModuleNotFoundError as _error:
    # If torch is there but lacks something of its own, Python's message is the useful one.
    if _error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "fastload.torch needs torch: pip install torch", name="torch"
    ) from _error

__all__ = ["Loader", "load", "load_into"]


class Loader(Batches):
    """`Batches` whose numeric arrays arrive as tensors, without a copy.

    A loader may be made, copied and pickled before the process group exists, as trainers do.
    `transform` still sees numpy arrays, and `Ragged` columns stay as they are.

    Parameters
    ----------
    ds : Dataset
        The records.
    batch_size : int
        The records in a batch on one rank.
    pin_memory : bool
        Whether the prefetch threads copy each tensor to memory that is pinned for the accelerator.
    device : torch.device, str or int, optional
        Where each tensor is moved.
    group : ProcessGroup or DeviceMesh, optional
        The data-parallel group or one-dimensional mesh, whose ranks get different records. Without
        it, a job with groups smaller than the world is an error, unless Lightning or Accelerate
        made them.
    **batches_options
        Those of `Dataset.batches`. `rank` and `world_size` default to the data-parallel ones that
        `torch.distributed` has when the loader is used.

    Examples
    --------
    >>> from fastload.torch import Loader
    >>> next(iter(Loader(fl.open(np.arange(4.0)), 2)))
    tensor([0., 1.], dtype=torch.float64)
    """

    # The rank and the world size that the process group last had. They outlast the group.
    _group: tuple[int, int] | None = None
    # Whether a trainer's next `sampler.set_epoch` is to leave the loaded position alone.
    _keeps_position = False

    def __init__(
        self,
        ds: Dataset,
        batch_size: int,
        *,
        pin_memory: bool = False,
        device: "torch.device | str | int | None" = None,
        group: "torch.distributed.ProcessGroup | torch.distributed.DeviceMesh | None" = None,
        **batches_options: Unpack[BatchesOptions],
    ) -> None:
        if group is not None:
            if (batches_options.get("rank"), batches_options.get("world_size")) != (None, None):
                raise ValueError("give group, or rank and world_size, but not both")
            batches_options["rank"], batches_options["world_size"] = ranks_in(group)
        super().__init__(ds, batch_size, **batches_options)
        self._device = None if device is None else torch.device(device)
        self._pin_memory = pin_memory and _can_pin()
        if pin_memory and not self._pin_memory:
            warnings.warn("pin_memory does nothing without a GPU that supports it", stacklevel=2)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"device": self._device, "pin_memory": self._pin_memory}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # Releases 0.1.0 and 0.2.0 pickled the attributes themselves.
        prefix = "" if "version" in state else "_"
        self._device = state[f"{prefix}device"]
        self._pin_memory = state[f"{prefix}pin_memory"]

    def _check_ranks(self) -> None:
        # Until there is a process group, what the caller left out can't be known.
        if process_group() or self._has_own_ranks():
            self._ranks()

    def _has_own_ranks(self) -> bool:
        rank, world_size = self._options.rank, self._options.world_size
        return world_size == 1 or (rank is not None and world_size is not None)

    def _ranks(self) -> tuple[int, int]:
        if self._has_own_ranks():
            return super()._ranks()
        self._group = data_parallel_ranks() or self._group
        if not self._group and (sign := sign_of_several_ranks()):
            raise ValueError(
                f"{sign} but there is no process group, so every rank would get the same records. "
                "Use the loader only once torch.distributed.init_process_group or your trainer "
                "has made one, or pass rank and world_size."
            )
        rank, world_size = self._group or (0, 1)
        if self._options.rank is not None:
            rank = self._options.rank
        return self._checked_ranks(rank, self._options.world_size or world_size)

    def _change(self, **options: Any) -> None:
        self._options = self._options._replace(**options)
        vars(self).pop("_planner", None)

    def _steps_in(self, epoch: int) -> int:
        return self._schedule(epoch, self._ranks()).count(self._seed, epoch)

    @property
    def _has_uneven_epochs(self) -> bool:
        return self._options.max_tokens is not None

    def __len__(self) -> int:
        # A TypeError, since `list` and progress bars then go on without a length.
        if accelerator_processes() > 1 and not self._has_own_ranks():
            raise TypeError(
                "under Accelerate, a DataLoader's length counts the batches of all ranks before "
                "prepare and of one rank after it, and a Loader can't tell which is meant. Pass "
                "group=torch.distributed.group.WORLD, or the data-parallel mesh, and len counts "
                "one rank's. A scheduler that is sized by that must not go through prepare, "
                "which steps it once for each rank."
            )
        return super().__len__()

    @property
    def sampler(self) -> SimpleNamespace:
        """An object with this loader's `set_epoch`, which is where trainers look for it.

        >>> from fastload.torch import Loader
        >>> loader = Loader(fl.open(np.arange(4)), 2)
        >>> loader.sampler.set_epoch(3)
        >>> loader.epoch
        3
        """
        return SimpleNamespace(set_epoch=self._set_trainers_epoch)

    def _set_trainers_epoch(self, epoch: int) -> None:
        if not self._keeps_position:
            self.set_epoch(epoch)
        self._keeps_position = False

    @property
    def batch_sampler(self) -> SimpleNamespace:
        """An object with this loader's `batch_size`. Lightning expects it beside `sampler`.

        >>> from fastload.torch import Loader
        >>> Loader(fl.open(np.arange(4)), 2).batch_sampler.batch_size
        2
        """
        return SimpleNamespace(batch_size=self._options.batch_size)

    def __iter__(self) -> Iterator[Any]:
        device, pinned = self._device, self._pin_memory

        def moved(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.to(device, non_blocking=pinned)

        # Moving is left to the consumer's thread, because the current stream belongs to a thread.
        change = None if device is None else moved
        batches = super().__iter__()
        if accelerator_processes():
            batches = self._announced(batches)
        return (_tensors(batch, change) for batch in batches)

    def _announced(self, batches: Iterator[Any]) -> Iterator[Any]:
        """The same batches, while Accelerate is told which is the last and what it holds."""
        options, epoch = self._options, self._next_start.epoch
        remainder = -1
        # Only then do the last step's fillers come after all of its real records.
        in_line = options.shuffle != "blocks" and options.by_length is None
        if options.pad_last and in_line:
            remainder = len(self._dataset) % (options.batch_size * self._ranks()[1])
        with announced(remainder) as status:
            for batch in batches:
                status.end_of_dataloader = self.epoch != epoch
                yield batch

    def _thread_work(self) -> Callable[[Any, np.random.Generator], object] | None:
        transform = self._options.transform
        if not self._pin_memory:
            return transform
        # The current device belongs to a thread too, and a new thread would wake device 0.
        index = torch.accelerator.current_device_index()

        def pinned(batch: Any, rng: np.random.Generator) -> object:
            batch = transform(batch, rng) if transform else batch
            with torch.accelerator.device_index(index):
                return _tensors(batch, torch.Tensor.pin_memory)

        return pinned


def _can_pin() -> bool:
    # Apple's GPUs share the computer's memory, and torch refuses to pin for them.
    accelerator = torch.accelerator
    return bool(accelerator.is_available() and accelerator.current_accelerator().type != "mps")


def _tensors(value: Any, change: Callable[[torch.Tensor], torch.Tensor] | None = None) -> Any:
    """`value` with a tensor for each numeric array in it, and `change` applied to each tensor."""
    if isinstance(value, np.ndarray):
        value = _tensor(value)
    elif isinstance(value, Mapping):
        # A tokenizer's result, for one, has methods that the training step may call.
        keeps_type = not isinstance(value, dict) and isinstance(value, MutableMapping)
        result: Any = copy.copy(value) if keeps_type else {}
        for name, each in value.items():
            result[name] = _tensors(each, change)
        return result
    elif isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(_tensors(each, change) for each in value)
    return change(value) if change and isinstance(value, torch.Tensor) else value


def _tensor(array: NDArray[Any]) -> Any:
    """A tensor over the array's memory if it can be. An array of text or objects stays an array."""
    dtype = array.dtype
    if dtype.isbuiltin == 2 and hasattr(torch, dtype.name):
        # numpy has bfloat16 and the 8-bit floats only as add-ons, which torch doesn't recognise.
        return _tensor(array.view(f"u{dtype.itemsize}")).view(getattr(torch, dtype.name))
    if dtype.kind not in "biufc":
        return array
    try:
        return torch.from_numpy(array)
    except ValueError:
        # torch has no flipped axes, no strides that split an item, and only one byte order.
        return torch.from_numpy(np.array(array, dtype.newbyteorder("="), order="C"))
