"""The schedule whose batches hold records of like lengths. Saved state relies on its order.

The epoch's order is cut into stretches. Each is sorted by length and cut into batches, which are
then shuffled. That sequence of batches doesn't depend on the ranks: a position counts batches, and
a step deals the next `world_size` of them.
"""

import zlib
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from fastload._batching.order import BATCHES, GLOBAL, permuted
from fastload._batching.schedules import no_such_position
from fastload._core.schedule import Schedule, Step
from fastload._kernels.grouping import group
from fastload._values.arrays import Int64s, row_array, whole_number
from fastload._values.lazy import lazy

# A stretch has about this many batches. The share of padding is about 2 divided by their number.
BATCHES_IN_A_STRETCH = 128
# It has fewer if they would hold more records than this, since sorting takes 40 bytes for each.
LONGEST_STRETCH = 1 << 19
NO_BUDGET = 2**63 - 1
NO_ROWS = np.empty(0, np.int64)


class Grouping:
    """The sequence of batches in any epoch whose records have these lengths."""

    def __init__(
        self, lengths: Int64s, batch_size: int, max_tokens: int | None, shuffle: bool
    ) -> None:
        self.lengths = lengths
        self.batch_size = batch_size
        self.max_tokens = max_tokens
        self.shuffle = shuffle
        # About the records in a batch.
        self.usual_size = min(batch_size, max(1, len(lengths)))
        if max_tokens is not None:
            fitting = max_tokens * len(lengths) // max(1, int(lengths.sum()))
            self.usual_size = max(1, min(self.usual_size, fitting))
        batches = min(BATCHES_IN_A_STRETCH, max(1, LONGEST_STRETCH // self.usual_size))
        self.starts = range(0, len(lengths), batches * self.usual_size)
        self._counted: tuple[tuple[int, int], list[int]] | None = None

    @lazy
    def state(self) -> dict[str, object]:
        digest = zlib.crc32(self.lengths.astype("<i8", copy=False).data)
        sizes = {"batch_size": self.batch_size, "max_tokens": self.max_tokens}
        return sizes | {"lengths": f"{digest:08x}"}

    def key(self, seed: int, epoch: int) -> tuple[int, int]:
        """Without a shuffle, every epoch is the same."""
        return (seed, epoch) if self.shuffle else (0, 0)

    def firsts(self, key: tuple[int, int]) -> list[int]:
        """The position of each stretch's first batch, and then the number of batches."""
        counted = self._counted
        if counted is None or counted[0] != key:
            counts = (self._count(key, number) for number in range(len(self.starts)))
            counted = self._counted = key, list(accumulate(counts, initial=0))
        return counted[1]

    def _count(self, key: tuple[int, int], number: int) -> int:
        if self.max_tokens is None:
            return len(self._positions(number)[:: self.usual_size])
        return len(self._sorted(key, number)[1]) - 1

    def batches(self, key: tuple[int, int], positions: range) -> Iterator[Int64s]:
        """The rows of the batch at each of these positions, or none if it lies past the end."""
        firsts = self.firsts(key)
        known = range(0)
        for position in positions:
            if position >= firsts[-1]:
                yield NO_ROWS
                continue
            if position not in known:
                number = bisect_right(firsts, position) - 1
                known = range(firsts[number], firsts[number + 1])
                rows, cuts = self._sorted(key, number)
                order = permuted(range(len(known)), len(known), BATCHES, *key, number).tolist()
            batch = order[position - known.start]
            yield rows[cuts[batch] : cuts[batch + 1]]

    def _positions(self, number: int) -> range:
        start = self.starts[number]
        return range(start, min(start + self.starts.step, len(self.lengths)))

    def _sorted(self, key: tuple[int, int], number: int) -> tuple[Int64s, list[int]]:
        positions = self._positions(number)
        if self.shuffle:
            rows = permuted(positions, len(self.lengths), GLOBAL, *key)
        else:
            rows = row_array(positions)
        budget = min(self.max_tokens or NO_BUDGET, NO_BUDGET)
        return group(self.lengths, rows, min(self.batch_size, len(rows)), budget)


@dataclass(frozen=True)
class ByLength(Schedule):
    grouping: Grouping
    rank: int
    world_size: int
    drop_last: bool
    pad_last: bool

    def steps(self, seed: int, epoch: int, position: int = 0) -> Iterator[Step]:
        key = self.grouping.key(seed, epoch)
        starts = self._starts(key, position)
        mine = range(starts.start + self.rank, starts.stop + self.rank, self.world_size)
        for start, rows in zip(starts, self.grouping.batches(key, mine), strict=True):
            following = None if start == starts[-1] else start + self.world_size
            filler = self._filler(key, rows) if self.pad_last else None
            yield Step(start + self.rank, rows, following, filler=filler)

    def count(self, seed: int, epoch: int) -> int:
        return len(self._starts(self.grouping.key(seed, epoch), 0))

    def _starts(self, key: tuple[int, int], position: int) -> range:
        total = self.grouping.firsts(key)[-1]
        stop = total - self.world_size + 1 if self.drop_last else total
        return range(position, stop, self.world_size)

    def _filler(self, key: tuple[int, int], rows: Int64s) -> Int64s | None:
        """Batches have `batch_size` records. Under a budget they can't, but none is left empty."""
        grouping = self.grouping
        missing = (1 if grouping.max_tokens else grouping.batch_size) - len(rows)
        if missing <= 0:
            return None
        return np.resize(rows if len(rows) else next(grouping.batches(key, range(1))), missing)

    def state(self) -> dict[str, object]:
        return self.grouping.state

    def resumed(self, state: Mapping[str, object]) -> Schedule:
        position = whole_number("the state's position", state.get("position"))
        if position > len(self.grouping.lengths):
            raise no_such_position(state)
        for name, own in self.grouping.state.items():
            if position and state.get(name) != own:
                raise ValueError(
                    f"the state's {name} is {state.get(name)!r}, but ours is {own!r}. Inside an "
                    "epoch, batches by length resume on any world size, but need the same "
                    "batch_size, max_tokens and lengths."
                )
        return self
