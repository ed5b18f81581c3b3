"""Finding the tensors of an `out` that share memory, in time that grows with their number."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from fastload._core.schema import Name
from fastload._kernels.tensors import addresses
from fastload._values.arrays import Array


class Footprint(NamedTuple):
    """The addresses from an array's lowest byte to its highest, and its (stride, length)s."""

    start: int
    stop: int
    axes: list[tuple[int, int]]
    name: Name


def ties(targets: Mapping[Name, Any], stored: Collection[Name]) -> dict[Name, Name]:
    """For each target that is written by filling a stored one, that one.

    Of two that are the same and both stored, the later wins, as it does in `load_state_dict`.
    Stored ones that overlap in any other way are an error.
    """
    footprints = _crowded_footprints(targets)
    # Tensors on an accelerator are written one after another, so only exact ties matter there.
    views = {
        name: _view(target)
        for name, target in targets.items()
        if name in footprints or _has_device_address(target)
    }
    winners = {view: name for name, view in views.items() if name in stored}
    written = [footprints[name] for name in winners.values() if name in footprints]
    _require_disjoint(written, targets)

    gapless = [each for each in written if each.stop - each.start == targets[each.name].nbytes]
    gapless.sort(key=_start)
    tied: dict[Name, Name] = {}
    for name, view in views.items():
        if view in winners:
            if winners[view] != name:
                tied[name] = winners[view]
        elif name in footprints:
            before = bisect_right(gapless, footprints[name].start, key=_start)
            if before and footprints[name].stop <= gapless[before - 1].stop:
                tied[name] = gapless[before - 1].name
    return tied


def _has_device_address(target: Any) -> bool:
    # Some devices, such as torch's lazy one, give 0 for every tensor.
    return not isinstance(target, np.ndarray) and target.numel() > 0 and target.data_ptr() != 0


def _view(target: Any) -> object:
    if isinstance(target, np.ndarray):
        return target.ctypes.data, target.dtype, target.shape, target.strides
    return target.device, target.data_ptr(), target.dtype, target.shape, target.stride()


def _crowded_footprints(targets: Mapping[Name, Any]) -> dict[Name, Footprint]:
    """The footprints that meet another. Usually there are none."""
    names = [name for name, each in targets.items() if isinstance(each, np.ndarray)]
    starts, stops = addresses([targets[name] for name in names])
    order = np.argsort(starts)
    joins_previous = starts[order[1:]] < np.maximum.accumulate(stops[order[:-1]])
    crowded = np.union1d(order[1:][joins_previous], order[:-1][joins_previous])
    return {
        names[k]: Footprint(int(starts[k]), int(stops[k]), _axes(targets[names[k]]), names[k])
        for k in crowded.tolist()
    }


def _axes(array: Array) -> list[tuple[int, int]]:
    axes = zip(array.strides, array.shape, strict=True)
    return [(abs(stride), length) for stride, length in axes if stride and length > 1]


def _start(footprint: Footprint) -> int:
    return footprint.start


def _require_disjoint(footprints: list[Footprint], targets: Mapping[Name, Any]) -> None:
    by_name = {each.name: each for each in footprints}
    for group in _inseparable(footprints):
        suspects = sorted((by_name[each.name] for each in group), key=_start)
        for k, one in enumerate(suspects):
            for other in suspects[k + 1 : bisect_right(suspects, one.stop - 1, key=_start)]:
                if np.shares_memory(targets[one.name], targets[other.name]):
                    raise ValueError(
                        f"{one.name!r} and {other.name!r} in out overlap, but aren't the same"
                    )


def _inseparable(footprints: list[Footprint]) -> Iterator[list[Footprint]]:
    """Groups such that arrays from different ones can't share memory."""
    groups: list[list[Footprint]] = []
    reach = 0
    for each in sorted(footprints, key=_start):
        if each.start >= reach:
            groups.append([])
        groups[-1].append(each)
        reach = max(reach, each.stop)
    for group in groups:
        if len(group) > 1:
            folded = _folded(group)
            yield from _inseparable(folded) if folded else [group]


def _folded(group: list[Footprint]) -> list[Footprint] | None:
    """The footprints modulo their longest strides, where the columns of one matrix lie apart."""
    period = gcd(*(max(each.axes)[0] for each in group if each.axes))
    if not period:
        return None
    folded = []
    for each in group:
        start = (each.start - group[0].start) % period
        skipped = sum(stride * (length - 1) for stride, length in each.axes if stride % period == 0)
        stop = start + each.stop - each.start - skipped
        if stop > period:
            return None
        axes = [(stride, length) for stride, length in each.axes if stride % period]
        folded.append(Footprint(start, stop, axes, each.name))
    return folded
