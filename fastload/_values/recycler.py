"""Using the memory of a batch or a chunk again, once nothing refers to it.

The allocator gives large blocks back to the system, which then has to zero each page anew.
"""

import weakref
from math import prod

import numpy as np

from fastload._values.arrays import BYTE, Array, Bytes, DType, Shape

# The allocator itself keeps smaller blocks.
SMALLEST = 128 << 10
# Blocks start on a cache line, so that no vector store straddles two.
LINE = 64
# Large ones start on a huge page, which takes one fault where small pages take 512.
HUGE_PAGE = 2 << 20


class Recycler:
    """Keeps up to `most` free blocks of each size. Threads may share it."""

    def __init__(self, most: int) -> None:
        self.most = most
        self.free: dict[int, list[Bytes]] = {}

    def allocate(self, shape: Shape, dtype: DType) -> Array:
        size = prod(shape) * dtype.itemsize
        if size < SMALLEST:
            return np.ndarray(shape, dtype)
        try:
            block = self.free[size].pop()
        except (KeyError, IndexError):
            unit = HUGE_PAGE if size >= HUGE_PAGE else LINE
            block = np.empty(size + unit, BYTE)
            block = block[-block.ctypes.data % unit :][:size]
        return np.ndarray(shape, dtype, np.asarray(_Loan(block, self)))


class _Loan:
    """The base of an array, so that its views and the tensors made from it all keep this alive."""

    def __init__(self, block: Bytes, lender: Recycler) -> None:
        self.block, self.lender = block, weakref.ref(lender)
        self.__array_interface__ = block.__array_interface__

    def __del__(self) -> None:
        if lender := self.lender():
            free = lender.free.setdefault(len(self.block), [])
            if len(free) < lender.most:
                free.append(self.block)
