"""What `Image` needs to know of the augmentations in `fastload.ops`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import ClassVar

# The name of an op, the probability that it is applied, and its other arguments in order.
KernelArguments = tuple[str, float, tuple[float, ...]]


class Op(ABC):
    """An augmentation that the kernels apply."""

    # Whether it moves pixels, so that a mask or a box would no longer match the image.
    warps: ClassVar[bool] = False
    _follows_convert: ClassVar[bool] = False

    @abstractmethod
    def _for_kernel(self) -> KernelArguments: ...


def checked_ops(ops: Sequence[Op]) -> tuple[Op, ...]:
    """The `ops` of an `Image`, which must be listed in the order in which they are applied."""
    if not isinstance(ops, list | tuple):
        raise TypeError(f"ops must be a list, such as [fl.ops.RandAugment()], not {ops!r}")
    for op in ops:
        if not isinstance(op, Op):
            raise TypeError(
                f"ops takes values from fastload.ops, such as fl.ops.RandAugment(), not {op!r}; "
                "apply a function of your own with Dataset.map"
            )
    for op, later in pairwise(ops):
        if op._follows_convert and not later._follows_convert:
            first, second = type(op).__name__, type(later).__name__
            raise ValueError(f"{first} is applied after convert, so list it after {second}")
    return tuple(ops)
