"""The schedules whose batches have one size: in order, shuffled, and in blocks.

A step takes the next `batch_size * world_size` positions of the epoch's order, and splits them
among the ranks.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from fastload._batching.order import GLOBAL, Blocks, permuted, share
from fastload._core.rows import Runs
from fastload._core.schedule import Schedule, Step
from fastload._kernels.locate import Locator
from fastload._values.arrays import Int64s, offsets_of, row_array, whole_number

# A run of a block shuffle holds about this many bytes, and a window 16 times as many.
RUN_SIZE = 2 << 20
# Small datasets get shorter runs, so that each rank still has this many to mix.
FEWEST_RUNS = 64
# Setting up a permutation costs more than a small batch's rows do, so steps share the call.
PERMUTED_AT_ONCE = 2048


@dataclass(frozen=True)
class FixedSize(Schedule):
    """A subclass says which rows stand at the positions."""

    length: int
    batch_size: int
    rank: int = 0
    world_size: int = 1
    drop_last: bool = False
    pad_last: bool = False

    def steps(self, seed: int, epoch: int, position: int = 0) -> Iterator[Step]:
        steps = self._unpadded(seed, epoch, self._starts(position))
        if not self.pad_last:
            return steps
        return (self._padded(step, seed, epoch) for step in steps)

    def count(self, seed: int, epoch: int) -> int:
        return len(self._starts(0))

    def resumed(self, state: Mapping[str, object]) -> Schedule:
        if whole_number("the state's position", state.get("position")) > self.length:
            raise no_such_position(state)
        return self

    def _unpadded(self, seed: int, epoch: int, starts: range) -> Iterator[Step]:
        raise NotImplementedError

    def _starts(self, position: int) -> range:
        """Where each step starts, over all ranks, from `position` on."""
        stride = self.batch_size * self.world_size
        stop = self.length - stride + 1 if self.drop_last else self.length
        return range(position, stop, stride)

    def _shares(self, starts: range) -> Iterator[tuple[int, int, int | None]]:
        """For each step: this rank's first position, their number, and the step's `following`."""
        size, stride = self.batch_size, starts.step
        offset = self.rank * size
        for start in starts[:-1]:
            yield start + offset, size, start + stride
        if starts:
            mine = self._last_share(min(stride, self.length - starts[-1]))
            yield starts[-1] + mine.start, len(mine), None

    def _last_share(self, total: int) -> range:
        """This rank's part of a last step of `total` records."""
        if not self.pad_last:
            return share(total, self.rank, self.world_size)
        first = self.rank * self.batch_size
        return range(first, min(first + self.batch_size, total))

    def _padded(self, step: Step, seed: int, epoch: int) -> Step:
        missing = self.batch_size - len(step.rows)
        if not missing:
            return step
        spare = row_array(next(self._lender().steps(seed, epoch)).rows)
        # A rank that starts past the end goes on from where the one before it stopped.
        picks = np.arange(missing) + max(0, step.position - self.length)
        return step._replace(filler=spare[picks % len(spare)])

    def _lender(self) -> Schedule:
        """The schedule whose first step has the filler."""
        stride = self.batch_size * self.world_size
        return replace(self, batch_size=stride, rank=0, world_size=1, pad_last=False)


class InOrder(FixedSize):
    def _unpadded(self, seed: int, epoch: int, starts: range) -> Iterator[Step]:
        for first, count, following in self._shares(starts):
            rows = range(first, first + count) if count else range(self.length, self.length)
            yield Step(first, rows, following)


class GlobalShuffle(FixedSize):
    def _unpadded(self, seed: int, epoch: int, starts: range) -> Iterator[Step]:
        known, order = range(0), np.empty(0, np.int64)
        for first, count, following in self._shares(starts):
            if first + count > known.stop:
                # The other ranks' positions lie between two of ours.
                most = PERMUTED_AT_ONCE if 2 * starts.step <= PERMUTED_AT_ONCE else count
                known = range(first, min(first + most, self.length))
                order = permuted(known, self.length, GLOBAL, seed, epoch)
            at = first - known.start
            yield Step(first, order[at : at + count], following)


@dataclass(frozen=True)
class BlockShuffle(FixedSize):
    """Each rank has a stretch of the epoch to itself, so a state fits only one world size."""

    run_length: int = 1

    def state(self) -> dict[str, object]:
        return {"run_length": self.run_length, "world_size": self.world_size}

    def resumed(self, state: Mapping[str, object]) -> Schedule:
        super().resumed(state)
        world_size, position = state.get("world_size"), state.get("position")
        if world_size != self.world_size:
            raise ValueError(
                f"the state's world_size is {world_size!r}, but ours is {self.world_size}"
            )
        if whole_number("the state's position", position) % self.world_size:
            raise no_such_position(state)
        run_length = whole_number("the state's run_length", state.get("run_length"), 1)
        return replace(self, run_length=run_length)

    def _unpadded(self, seed: int, epoch: int, starts: range) -> Iterator[Step]:
        blocks = self._blocks(seed, epoch)
        window = None
        for start, (first, count, following) in zip(starts, self._shares(starts), strict=True):
            done = start // self.world_size
            rows: list[Int64s] = [np.empty(0, np.int64)]
            windows = []
            for number, picks in blocks.picks(range(done, done + count)):
                if window is None or number != window.number:
                    window = BlockWindow(blocks, number)
                    runs = window.rows()
                    locator = Locator(offsets_of(runs.lengths), runs.starts)
                rows.append(locator.locate(picks, 0, False).positions)
                windows.append(window)
            yield Step(first, np.concatenate(rows), following, tuple(windows))

    def _blocks(self, seed: int, epoch: int) -> Blocks:
        return Blocks(self.length, self.run_length, seed, epoch, self.rank, self.world_size)

    def _last_share(self, total: int) -> range:
        return share(total, self.rank, self.world_size)

    def _lender(self) -> Schedule:
        return replace(self, rank=self.rank % self.length, pad_last=False)


@dataclass(frozen=True)
class BlockWindow:
    blocks: Blocks
    number: int

    @property
    def continues(self) -> bool:
        return self.blocks.continues

    def rows(self) -> Runs:
        return Runs.of(self.blocks.runs(self.number))

    def following(self) -> "BlockWindow | None":
        number = self.number + 1
        return BlockWindow(self.blocks, number) if self.blocks.window(number) else None


def no_such_position(state: Mapping[str, object]) -> ValueError:
    return ValueError(f"the state's position, {state['position']}, doesn't exist in this dataset")


def run_length(length: int, record_size: int, world_size: int) -> int:
    """The rows in a run of a block shuffle."""
    return max(1, min(RUN_SIZE // max(1, record_size), length // (FEWEST_RUNS * world_size)))
