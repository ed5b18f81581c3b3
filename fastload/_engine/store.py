"""The memory of one result array, whose final length may not be known until the end."""

from math import prod
from typing import Any

import numpy as np

from fastload._values.arrays import Array, DType, Shape
from fastload._values.errors import LimitError
from fastload._values.recycler import Recycler

# Pages that are never touched cost nothing, so an estimate errs on the large side.
MARGIN = 1.25
FIRST_GUESS = 1 << 20
# A segment is given back to the system in steps of this size while it is copied.
DRAIN_STEP = 4 << 20


class Budget:
    """The bytes that one result may take, and where arrays of a known length get them."""

    def __init__(self, limit: int, path: str | None, recycler: Recycler | None = None) -> None:
        self.recycler = recycler
        self.limit, self.path, self.spent = limit, path, 0

    def require(self, size: int) -> None:
        if self.spent + size > self.limit:
            raise self.error(self.spent + size, f"the limit is {self.limit:,} (max_bytes)")

    def spend(self, size: int) -> None:
        self.require(size)
        self.spent += size

    def error(self, size: int, reason: str) -> LimitError:
        return LimitError(
            f"the result needs at least {size:,} bytes, but {reason}. "
            "Read part of it with rows=, or in batches with fastload.open.",
            self.path,
        )


class Store:
    """Hands out consecutive rows, which threads then fill at the same time.

    Rows never move while they may be written to. When an estimate falls short, another segment is
    added, and `finish` joins them.
    """

    def __init__(
        self, dtype: DType, shape: Shape, budget: Budget, expected: int | None = None
    ) -> None:
        self.dtype, self.shape, self.budget, self.expected = dtype, shape, budget, expected
        self.row_size = dtype.itemsize * prod(shape)
        self.length = 0
        self.segments: list[Array] = []
        self.used: list[int] = []

    def reserve(self, count: int, fraction: float) -> Array:
        """The next `count` rows. With them, `fraction` of the input is read; 0 means unknown."""
        self.budget.spend(count * self.row_size)
        if not self.segments or self.used[-1] + count > len(self.segments[-1]):
            self.segments.append(self._allocate(self._estimate(count, fraction), count))
            self.used.append(0)
        start = self.used[-1]
        self.used[-1] += count
        self.length += count
        return self.segments[-1][start : start + count]

    def adopt(self, count: int, buffer: Any) -> bool:
        """Take `buffer` as all the rows, if this store may."""
        self.budget.spend(count * self.row_size)
        self.segments = [np.ndarray((count, *self.shape), self.dtype, buffer)]
        self.used, self.length = [count], count
        return True

    def _estimate(self, count: int, fraction: float) -> int:
        if self.expected is not None:
            return max(count, self.expected - self.length)
        if fraction >= 1 or not self.row_size:
            return count
        guess = max(self.length, FIRST_GUESS // self.row_size)
        if fraction:
            guess = max(self.length // 4, int((self.length + count) * (MARGIN / fraction - 1)))
        return count + min(guess, (self.budget.limit - self.budget.spent) // self.row_size)

    def _allocate(self, wanted: int, needed: int) -> Array:
        for count in (wanted, needed):
            try:
                if self.budget.recycler and self.expected is not None:
                    return self.budget.recycler.allocate((count, *self.shape), self.dtype)
                return np.ndarray((count, *self.shape), self.dtype)
            except (MemoryError, ValueError, OverflowError) as error:
                reason = f"numpy can't make that array ({error})"
        raise self.budget.error(needed * self.row_size, reason)

    def finish(self) -> Array:
        if len(self.segments) != 1:
            return self.drain_into(self._allocate(self.length, self.length))
        array = self.segments.pop()
        if len(array) != self.length:
            array.resize((self.length, *self.shape), refcheck=False)
        return array

    def drain_into(self, target: Array) -> Array:
        """Move the rows to `target`, from the back, so that they never exist twice."""
        end, step = (
            self.length,
            max(1, DRAIN_STEP // self.row_size if self.row_size else self.length),
        )
        while self.segments:
            segment, used = self.segments.pop(), self.used.pop()
            while used:
                keep = max(0, used - step)
                target[end - (used - keep) : end] = segment[keep:used]
                end, used = end - (used - keep), keep
                if keep:
                    segment.resize((keep, *self.shape), refcheck=False)
        return target


class GivenStore(Store):
    """The caller's `out` array."""

    def __init__(self, array: Array, label: str) -> None:
        self.array, self.label, self.length = array, label, 0

    def reserve(self, count: int, fraction: float) -> Array:
        self.length += count
        if self.length > len(self.array):
            raise self._mismatch("more")
        return self.array[self.length - count : self.length]

    def adopt(self, count: int, buffer: Any) -> bool:
        return False

    def finish(self) -> Array:
        if self.length != len(self.array):
            raise self._mismatch(f"{self.length:,}")
        return self.array

    def _mismatch(self, found: str) -> ValueError:
        return ValueError(
            f"out for {self.label} has shape {self.array.shape}, but there are {found} records"
        )
