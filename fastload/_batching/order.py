"""The order of an epoch, and each rank's part of it. Saved state relies on all of this file.

An order is a pure function of the seed, the epoch and the dataset's length, so any position can be
computed without those before it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from fastload._kernels.permute import permute
from fastload._values.arrays import Int64s, row_array

# Keys start with what they are for, so that no two uses share one.
GLOBAL, RUNS, ROTATION, WINDOW, BATCHES = range(5)
RUNS_IN_A_WINDOW = 16


def permuted(positions: range, length: int, *key: int) -> Int64s:
    rows = row_array(positions)
    permute(rows, length, key)
    return rows


def share(total: int, rank: int, world_size: int) -> range:
    """A rank's part of range(total), split as evenly as possible."""
    each, extra = divmod(total, world_size)
    start = rank * each + min(rank, extra)
    count = each + 1 if rank < extra else each
    return range(start, start + count)


@dataclass(frozen=True)
class Blocks:
    """One rank's block shuffle.

    The rows are rotated, cut into runs, and the runs are shuffled. Each rank gets one stretch of
    the result, which it reads a window of several runs at a time, and shuffles within the window.
    """

    length: int
    run_length: int
    seed: int
    epoch: int
    rank: int
    world_size: int
    # As in `Window`.
    continues = False

    @property
    def window_length(self) -> int:
        return RUNS_IN_A_WINDOW * self.run_length

    @property
    def stretch(self) -> range:
        return share(self.length, self.rank, self.world_size)

    def window(self, number: int) -> range:
        return self.stretch[number * self.window_length : (number + 1) * self.window_length]

    def runs(self, number: int) -> Iterator[range]:
        """The rows of a window, as runs to be read one after the other."""
        window = self.window(number)
        size = self.run_length
        key = (self.seed, self.epoch)
        # The rotation moves the runs' edges, and the short run at the end, with each epoch.
        rotation = int(permuted(range(1), self.length, ROTATION, *key)[0])
        whole_runs = self.length // size
        at = window.start
        while at < window.stop:
            run, within = divmod(at, size)
            if run < whole_runs:
                run = int(permuted(range(run, run + 1), whole_runs, RUNS, *key)[0])
            first = (run * size + within + rotation) % self.length
            count = min(size - within, window.stop - at, self.length - first)
            yield range(first, first + count)
            at += count

    def picks(self, positions: range) -> Iterator[tuple[int, Int64s]]:
        """For some of this rank's positions: each window they are in, and its rows for them."""
        while positions:
            number, within = divmod(positions.start, self.window_length)
            length = len(self.window(number))
            inside = range(within, min(within + len(positions), length))
            yield number, permuted(inside, length, WINDOW, self.seed, self.epoch, self.rank, number)
            positions = positions[len(inside) :]
