"""The steps of each kind of epoch: which rows they have, and the bytes fetched ahead for them.

Steps are made in order, by one thread at a time. Their batches are then made in parallel.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from fastload._batching.order import GLOBAL, Blocks, permuted, share
from fastload._core.options import READS_AT_ONCE, Budget
from fastload._core.readahead import DEPTH
from fastload._core.rows import Context, Rows, RowSource, Runs
from fastload._kernels.executor import Executor
from fastload._kernels.locate import Locator
from fastload._kernels.memory import Recycler
from fastload._storage.remote.source import RemoteFile
from fastload._tables.fetch import Forward, Held, hold
from fastload._tables.table import Table
from fastload._values.arrays import Int64s, offsets_of, row_array
from fastload._values.errors import TruncationError

# A run of a block shuffle holds about this many bytes, and a window 16 times as many.
RUN_SIZE = 2 << 20
# A disk serves scattered runs faster when it is asked for this many at a time.
RUNS_AT_ONCE = 4
# Small datasets get shorter runs, so that each rank still has this many to mix.
FEWEST_RUNS = 64
# An epoch in order fetches about this many bytes at a time from what kernels can't read in place.
IN_ORDER_SIZE = 4 << 20
# From remote files it fetches up to this many, since each request costs a wait and much Python.
REMOTE_SIZE = 16 << 20
# Setting up a permutation costs more than a small batch's rows do, so steps share the call.
PERMUTED_AT_ONCE = 2048

# An epoch over remote files starts by filling all its windows at once, and fresh pages for those
# can take longer than the download. So each epoch leaves its memory to the next.
_REMOTE_WINDOWS = Recycler(DEPTH + 1, (DEPTH + 1) * REMOTE_SIZE)

Item = TypeVar("Item")
Task = TypeVar("Task")
Holdings = dict[Table, Held | None]
# The position in the epoch of a batch's first record, its rows, and the windows that hold them.
Step = tuple[int, Rows, Sequence[Holdings]]


class Epoch(NamedTuple):
    """One rank's part of an epoch."""

    source: RowSource
    starts: range  # the position of each step that is left, over all ranks
    rank: int = 0
    world_size: int = 1
    ahead: bool = True  # whether a thread may read the next window meanwhile

    def positions(self, start: int) -> range:
        size = min(self.starts.step, self.source.index() - start)
        mine = share(size, self.rank, self.world_size)
        return range(start + mine.start, start + mine.stop)

    def shuffled(self, seed: int, number: int) -> Iterator[Step]:
        """Remote records come by way of the cache, and those of several steps at once."""
        key = (self.source.index(), GLOBAL, seed, number)
        if not any(table.remote and not table.native() for table in self.source.tables()):
            count = max(1, PERMUTED_AT_ONCE // self.starts.step)
            for first in range(0, len(self.starts), count):
                steps = [*map(self.positions, self.starts[first : first + count])]
                base = steps[0].start
                order = permuted(range(base, max(each.stop for each in steps)), *key)
                for each in steps:
                    yield each.start, order[each.start - base :][: len(each)], ()
            return

        def read(start: int) -> tuple[tuple[int, Rows], Holdings]:
            rows = permuted(positions := self.positions(start), *key)
            return (positions.start, rows), hold(self.source, rows, Context(Budget(0), 1), True)

        for (position, rows), window in self._prefetched(self.starts, read, READS_AT_ONCE // 2):
            yield position, rows, [window]

    def in_order(self) -> Iterator[Step]:
        """Compressed files are streamed, and only the decoding of their records is parallel."""
        source, stride, forward = self.source, self.starts.step, Forward()
        if all(table.native() for table in source.tables()):
            for positions in map(self.positions, self.starts):
                yield positions.start, positions, ()
            return
        # Ranges can be fetched in any order, unlike the bytes of a stream.
        tables = source.tables()
        overlap = any(each.remote for each in tables) and not any(each.packed() for each in tables)
        depth, edges = (DEPTH, source.edges()) if overlap else (1, np.zeros(1, np.int64))
        count = self._steps_within(REMOTE_SIZE if overlap else IN_ORDER_SIZE)
        if overlap:
            context = Context(Budget(0), 1, _REMOTE_WINDOWS, whole_reads=True)
        else:
            context = Context(Budget(0), 1, Recycler(depth + 1), forward=forward)
        # A sweep of no records still has a step.
        end = min(self.starts[-1] + stride, max(1, source.index()))

        def read(stretch: range) -> tuple[range, Holdings]:
            first = stretch.start - (stretch.start - self.starts.start) % stride
            steps = map(self.positions, range(first, stretch.stop, stride))
            window = hold(source, _runs(_common(each, stretch) for each in steps), context)
            if stretch.stop == end:
                forward.finish()
            return stretch, window

        start, held = self.starts.start, list[Holdings]()
        stretches = _stretches(range(start, end, stride), count * stride, edges)
        try:
            for stretch, window in self._prefetched(stretches, read, depth):
                held = [*held, window]
                while start < end and min(start + stride, end) <= stretch.stop:
                    positions = self.positions(start)
                    # A range could run from one window into the next, but a single row can't.
                    yield positions.start, row_array(positions) if held[1:] else positions, held
                    start, held = start + stride, [window]
                held = held if start < stretch.stop else []
        except TruncationError:
            # The batches that lie before the cut come first, as they do from a plain file.
            again = Context(Budget(0), 1, forward=Forward())
            for step in map(self.positions, range(start, self.starts[-1], stride)[:count]):
                yield step.start, step, [hold(source, _runs([step]), again)]
            raise

    def _steps_within(self, limit: int) -> int:
        """How many steps in order make this rank fetch about `limit` bytes."""
        size = max(1, self.source.record_size() * self.starts.step)
        own = max(1, size // self.world_size)
        # The other ranks' bytes come along if that saves requests.
        return max(1, limit // (size if size - own <= RemoteFile.widest_gap else own))

    def in_blocks(self, blocks: Blocks) -> Iterator[Step]:
        """Each window is read into memory as it is stored, and decoded as batches are taken."""
        context = Context(Budget(0), RUNS_AT_ONCE if self.ahead else 1, Recycler(1))

        def read(number: int) -> tuple[Locator, Holdings]:
            runs = _runs(blocks.runs(number))
            return Locator(offsets_of(runs.lengths), runs.starts), hold(self.source, runs, context)

        current = self.starts[0] // self.world_size // blocks.window_length - 1
        numbers = range(current + 1, len(blocks.stretch[:: blocks.window_length]))
        windows = self._prefetched(numbers, read)
        for start in self.starts:
            positions, first = self.positions(start), start // self.world_size
            rows, held = [np.empty(0, np.int64)], []
            for number, picks in blocks.picks(range(first, first + len(positions))):
                if number != current:
                    window = None  # The last window can go before another one comes.
                    current, (locator, window) = number, next(windows)
                rows.append(locator.locate(picks, 0, False).positions)
                held.append(window or {})
            yield positions.start, np.concatenate(rows), held

    def _prefetched(
        self, tasks: Iterable[Task], read: Callable[[Task], tuple[Item, Holdings]], depth: int = 1
    ) -> Iterator[tuple[Item, Holdings]]:
        threads = depth * self.ahead
        windows = Executor(tasks, lambda task, _: read(task), threads, depth, False)
        try:
            yield from windows
        finally:
            windows.close()


def _stretches(starts: range, most: int, edges: Int64s) -> Iterator[range]:
    """Cut the positions of these steps into those of windows, each of up to `most`.

    A window ends with a file where it can, since no request spans two, and otherwise with a step.
    """
    at = starts.start
    while at < starts.stop:
        stop = min(at + most, starts.stop)
        if stop < starts.stop:
            edge = int(edges[edges.searchsorted(stop, "right") - 1])
            stop = edge if edge > at else stop - (stop - starts.start) % starts.step
        yield range(at, stop)
        at = stop


def _common(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def _runs(ranges: Iterable[range]) -> Runs:
    pairs = np.array([(each.start, len(each)) for each in ranges if each], np.int64)
    return Runs(*pairs.reshape(-1, 2).T.copy())


def run_length(source: RowSource, world_size: int) -> int:
    size = max(1, source.record_size())
    return max(1, min(RUN_SIZE // size, source.index() // (FEWEST_RUNS * world_size)))
