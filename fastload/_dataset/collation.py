"""Handing torch's `DataLoader` a batch that has been read in one gather.

torch expects a list of records, which its default collation stacks again at several times the cost
of reading them. A `collate_fn` of the user's must get that list, and torch tells a dataset nothing
of which one will run, so this module looks at the caller. Whatever it doesn't know gets the list.
"""

import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import numpy as np

from fastload._values.arrays import is_one_row

SCALAR_TYPES = set(np.sctypeDict.values())


def items_for(caller: FrameType | None, dataset: Any, indices: Sequence[Any]) -> list[Any]:
    """What `dataset.__getitems__(indices)` gives to `caller`."""
    asker: Any = caller and caller.f_locals.get("self")
    wanted = asker.dataset if _is_torch(asker, "Subset", "_MapDatasetFetcher") else dataset
    # A wrapper that forwards unknown attributes to us still means its own `__getitem__` to run.
    if wanted is not dataset or not (len(indices) and is_one_row(indices[0])):
        return [wanted[index] for index in indices]
    batch = dataset.take(indices)
    while caller and _is_torch(asker, "Subset"):
        caller = caller.f_back
        asker = caller and caller.f_locals.get("self")
    if _is_torch(asker, "_MapDatasetFetcher") and _is_default(asker.collate_fn):
        return [WholeBatch(batch)]
    if not isinstance(batch, dict):
        return list(batch)
    return [dict(zip(batch, record, strict=True)) for record in zip(*batch.values(), strict=True)]


class WholeBatch:
    """A whole batch. torch's registry of types leads its default collation to `_collated`."""

    def __init__(self, batch: Any) -> None:
        self.batch = batch
        _torch_collate().default_collate_fn_map[WholeBatch] = _collated


def _collated(items: list[WholeBatch], **_: object) -> Any:
    batch = items[0].batch
    if isinstance(batch, dict):
        return {name: _stacked(column) for name, column in batch.items()}
    return _stacked(batch)


def _stacked(column: Any) -> Any:
    if isinstance(column, np.ndarray) and column.dtype.kind in "biufc":
        return sys.modules["torch"].from_numpy(column)
    return _torch_collate().default_collate(list(column))


def _torch_collate() -> Any:
    return sys.modules["torch.utils.data._utils.collate"]


def _is_torch(value: object, *classes: str) -> bool:
    return type(value).__name__ in classes and type(value).__module__.startswith("torch.")


def _is_default(collate_fn: Callable[..., object]) -> bool:
    """Whether it is torch's default, with no rule of the user's for what a record holds."""
    collate = _torch_collate()
    held = (dict, np.ndarray, sys.modules["torch"].Tensor, *SCALAR_TYPES)
    return collate_fn is collate.default_collate and not any(
        issubclass(each, kinds)
        for kinds, rule in collate.default_collate_fn_map.items()
        if getattr(rule, "__module__", None) not in (collate.__name__, __name__)
        for each in held
    )
