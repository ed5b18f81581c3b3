"""Views of several datasets: end to end, or mixed by weight."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate, zip_longest
from typing import NamedTuple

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


class Phase(NamedTuple):
    """A mix's weights, one for each source, from a position of its endless sequence on."""

    start: int
    weights: Sequence[Fraction]


class Mix(Reindexed):
    """Each record is one of a `Concat` of the sources that ever have a weight."""

    # Where row 0 stands in the endless sequence.
    first = 0

    def __init__(
        self, sources: Sequence[RowSource], phases: Sequence[Phase], length: int, seed: int | None
    ) -> None:
        """A seed of None keeps each source in its own order."""
        # A source's number keys its shuffle, so it mustn't depend on the weights that come later.
        used = [*dict.fromkeys(k for phase in phases for k, w in enumerate(phase.weights) if w)]
        concat = Concat([sources[k] for k in used])
        super().__init__(concat, length)
        self.starts = concat.locator.starts
        self.seed = seed
        self.phases: list[Phase] = []
        for start, weights in phases:
            total = sum(weights)
            shares = [weights[k] / total for k in used]
            if not self.phases or shares != self.phases[-1].weights:
                self.phases.append(Phase(start, shares))
        self.phase_table, self.leaves = _tables(self.phases)

    def phases_before(self, position: int) -> int:
        """How many phases have begun before a position of the endless sequence, and at least 1."""
        return max(1, sum(phase.start < position for phase in self.phases))

    def rows_for(self, rows: Int64s) -> Int64s:
        rows = rows + self.first
        key = None if self.seed is None else (MIX, self.seed)
        draw(rows, self.starts, self.phase_table, self.leaves, key)
        return rows

    def signature(self) -> str:
        forks, *others = (column.astype(">u8").tobytes().hex() for column in self.leaves.T)
        later = [self.phase_table.tolist(), *others] if len(self.phases) > 1 else []
        return self.signature_with("mix", self.count, self.seed, forks, *later)


def _tables(phases: Sequence[Phase]) -> tuple[Int64s, NDArray[np.uint64]]:
    """The phases and their leaves, as `draw` takes them."""
    table = []
    leaves: list[tuple[int, int, int]] = []
    given = [0] * len(phases[0].weights)
    for phase, following in zip_longest(phases, phases[1:]):
        sources = [k for k, weight in enumerate(phase.weights) if weight]
        forks = forks_of([phase.weights[k] for k in sources]).tolist()
        table.append((phase.start, len(leaves), len(sources)))
        leaves += [(fork, k, given[k]) for fork, k in zip(forks, sources, strict=True)]
        if following:
            counts = _counts(forks, following.start - phase.start)
            for k, count in zip(sources, counts, strict=True):
                given[k] += count
    return np.array(table, np.int64), np.array(leaves, np.uint64)


def _counts(forks: list[int], positions: int) -> list[int]:
    """How many of a phase's first positions go to each leaf."""
    if len(forks) == 1:
        return [positions]
    middle = len(forks) // 2
    left = (positions * forks[middle] + 2**63) // 2**64
    return _counts(forks[:middle], left) + _counts(forks[middle:], positions - left)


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
