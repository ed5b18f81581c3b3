"""Views of several datasets: end to end, or mixed by weight."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from fastload._core.rows import RowSource
from fastload._kernels.mixture import draw
from fastload._tables.joins import Chain
from fastload._values.arrays import Int64s
from fastload._values.lazy import lazy
from fastload._views.reindexed import Reindexed

# The first word of the key of each pass over a source. It can never change.
MIX = int.from_bytes(b"mix")


class Concat(Chain):
    """Datasets end to end. A plain `Chain` is the files of one dataset, and has no signature."""

    def __init__(self, parents: Sequence[RowSource], signature: str | None = None) -> None:
        """Nested joins that have been flattened keep the `signature` that they had."""
        super().__init__(parents)
        if signature is not None:
            self._signature = signature
        self.index()

    @lazy
    def _signature(self) -> str:
        return self.signature_with("concat", *(parent.index() for parent in self.parents))

    def signature(self) -> str:
        return self._signature


class Mix(Reindexed):
    """Each record is one of a `Concat` of the sources, which all have records and a weight."""

    # Where row 0 stands in the endless sequence.
    first = 0

    def __init__(
        self,
        sources: Sequence[RowSource],
        weights: Sequence[Fraction],
        length: int,
        seed: int | None,
    ) -> None:
        """A seed of None keeps each source in its own order."""
        concat = Concat(sources)
        super().__init__(concat, length)
        self.starts = concat.locator.starts
        self.forks = forks_of(weights)
        self.seed = seed

    def rows_for(self, rows: Int64s) -> Int64s:
        rows = rows + self.first
        draw(rows, self.starts, self.forks, None if self.seed is None else (MIX, self.seed))
        return rows

    def signature(self) -> str:
        return self.signature_with(
            "mix", self.count, self.seed, self.forks.astype(">u8").tobytes().hex()
        )


def forks_of(weights: Sequence[Fraction]) -> NDArray[np.uint64]:
    """The tree that `draw` walks. Its shares are worked out exactly, and rounded once."""
    sums = [Fraction(0), *accumulate(weights)]
    forks = np.zeros(len(weights), np.uint64)
    branches = [(0, len(weights))]
    for first, stop in branches:
        if stop - first > 1:
            middle = (first + stop) // 2
            share = (sums[middle] - sums[first]) / (sums[stop] - sums[first])
            forks[middle] = min(round(share * 2**64), 2**64 - 1)
            branches += (first, middle), (middle, stop)
    return forks
