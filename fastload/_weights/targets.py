"""Checking an `out` with many tensors, of which some may be tied, before any is written."""

from collections.abc import Collection, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np

from fastload._core.schema import Name, label
from fastload._kernels.tensors import addresses
from fastload._values.arrays import Array, DType, writable_array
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


def ties(targets: Mapping[Name, Any], stored: Collection[Name]) -> dict[Name, Name]:
    """For each target that is written by filling another, that other.

    Of two that are the same and both stored, the later wins, as it does in `load_state_dict`.
    """
    tied: dict[Name, Name] = {}
    for earlier, later in _neighbours(targets):
        one, other = targets[earlier], targets[later]
        if later in stored and earlier not in stored and _covers(other, one):
            tied[earlier] = later
        elif earlier in stored and later not in stored and _covers(one, other):
            tied[later] = earlier
        elif earlier in stored and later in stored:
            if _view(one) == _view(other):
                tied[earlier] = later
            elif np.shares_memory(one, other):
                raise ValueError(f"{earlier!r} and {later!r} in out overlap, but aren't the same")
    return tied


def _neighbours(targets: Mapping[Name, Any]) -> Iterator[tuple[Name, Name]]:
    """The pairs of targets that may share memory, each in the order of `targets`."""
    names = [name for name, each in targets.items() if isinstance(each, np.ndarray)]
    lows, highs = addresses([targets[name] for name in names])
    order = np.argsort(lows)
    ends = lows[order].searchsorted(highs[order])
    for at in np.flatnonzero(ends > np.arange(len(ends)) + 1).tolist():
        for other in order[at + 1 : ends[at]]:
            yield names[min(order[at], other)], names[max(order[at], other)]
    # Tensors on an accelerator are written one after another, so only exact ties matter.
    alike: dict[object, list[Name]] = {}
    for name, each in targets.items() if len(names) < len(targets) else ():
        if not isinstance(each, np.ndarray) and each.numel():
            yield from ((earlier, name) for earlier in alike.setdefault(_view(each), []))
            alike[_view(each)].append(name)


def _view(target: Any) -> object:
    if isinstance(target, np.ndarray):
        return target.ctypes.data, target.dtype, target.shape, target.strides
    return target.device, target.data_ptr(), target.dtype, target.shape, target.stride()


def _covers(whole: Array, part: Array) -> bool:
    if _view(whole) == _view(part):
        return True
    lows, highs = addresses([whole, part]).tolist()
    inside = lows[0] <= lows[1] and highs[1] <= highs[0]
    return bool(inside and highs[0] - lows[0] == whole.nbytes)
