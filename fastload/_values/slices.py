"""From a tuple of slices to the bytes of a sub-tensor. Nothing here touches a file."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Any, NamedTuple

from fastload._values.arrays import Shape

Slices = tuple[slice | EllipsisType, ...]
WHOLE = slice(None)


class ByteRanges(NamedTuple):
    """One element at `start + i * strides[0] + j * strides[1] + ...` for each index of `shape`."""

    start: int
    shape: Shape
    strides: Shape


def byte_ranges(shape: Shape, strides: Shape, slices: Sequence[slice]) -> ByteRanges:
    """Where an array's elements at `slices` lie, counting from its first. Each axis has a slice."""
    taken = [range(length)[each] for length, each in zip(shape, slices, strict=True)]
    axes = list(zip(taken, strides, strict=True))
    return ByteRanges(
        sum(indexes.start * stride for indexes, stride in axes) if all(taken) else 0,
        tuple(map(len, taken)),
        # A step that is never taken can be of any size.
        tuple(stride * (indexes.step if len(indexes) > 1 else 1) for indexes, stride in axes),
    )


def for_each_axis(key: tuple[Any, ...], rank: int, what: str) -> list[slice]:
    """The slices that a tuple in `rows` stands for. Messages call the array `what`."""
    slices = [each for each in key if isinstance(each, slice)]
    dots = [at for at, each in enumerate(key) if each is ...]
    if len(slices) + len(dots[:1]) != len(key):
        raise ValueError(
            f"a tuple in rows holds slices and at most one ..., unlike {key!r:.60}. Give a range "
            "as slice(a, b), several rows as a list, and choose columns with fields=."
        )
    if len(slices) > rank:
        raise ValueError(f"rows has {len(slices)} slices, but {what} has rank {rank}")
    at = dots[0] if dots else len(slices)
    slices[at:at] = [WHOLE] * (rank - len(slices))
    try:
        steps = [each.indices(0)[2] for each in slices]
    except TypeError:
        raise ValueError(f"the slices in rows hold integers, unlike {key!r:.60}") from None
    if min(steps[1:], default=1) < 0:
        raise ValueError("only the first slice in rows can have a negative step")
    return slices
