"""How each kind of epoch gets its batches.

A source is asked for its steps in order, by one thread at a time, and answers each with a function
that makes the batch. Those functions run in parallel, so they hold all the work that can.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastload._engine.memory import table_of
from fastload._engine.reader import Reader
from fastload._engine.streaming import Feed
from fastload._engine.threads import ANY_TIME
from fastload._training.order import GLOBAL, Blocks, permuted
from fastload._training.prefetch import Jobs, Prefetcher
from fastload._values.arrays import Int64s, row_array
from fastload._values.errors import CheckError

# A run of a block shuffle holds about this many bytes, and a window 16 times as many.
RUN_SIZE = 2 << 20
# Small datasets get shorter runs, so that each rank still has this many to mix.
FEWEST_RUNS = 64


class Step(NamedTuple):
    start: int  # the position of the whole step, over all ranks
    positions: range  # this rank's
    last: bool


class Source:
    def __call__(self, step: Step) -> Callable[[], Any]:
        raise NotImplementedError

    def close(self) -> None:
        """End any thread of its own."""


class Shuffled(Source):
    def __init__(self, reader: Reader, length: int, seed: int, epoch: int) -> None:
        self.reader, self.key = reader, (length, GLOBAL, seed, epoch)

    def __call__(self, step: Step) -> Callable[[], Any]:
        return lambda: self.reader.read(permuted(step.positions, *self.key), threads=1)


class InOrder(Source):
    """Compressed files are streamed, and only the decoding of their chunks is parallel."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.feeds = {table: Feed(table) for table in reader.tables if table.streams()}

    def __call__(self, step: Step) -> Callable[[], Any]:
        rows = step.positions
        chunks = {table: [*feed.take(row_array(rows))] for table, feed in self.feeds.items()}
        for feed in self.feeds.values() if step.last else ():
            feed.finish()

        def make() -> Any:
            sinks = self.reader.sinks(len(rows))
            for table, sink in zip(self.reader.tables, sinks, strict=True):
                for chunk in chunks.get(table, ()):
                    chunk.put(sink, 0, ANY_TIME)
                if rows and table not in chunks:
                    table.read(rows, sink, 1)
            return self.reader.finish(sinks)

        return make


def run_length(reader: Reader, length: int, world_size: int) -> int:
    size = max(1, sum(table.record_size() for table in reader.tables))
    return max(1, min(RUN_SIZE // size, length // (FEWEST_RUNS * world_size)))


class InBlocks(Source):
    """Each window is read into memory as it is stored, and converted as batches are taken.

    If `ahead`, a thread reads the next window meanwhile.
    """

    def __init__(self, reader: Reader, blocks: Blocks, ahead: bool) -> None:
        self.reader, self.blocks, self.ahead = reader, blocks, ahead
        self.windows: Prefetcher | None = None
        self.number, self.window = -1, reader

    def __call__(self, step: Step) -> Callable[[], Any]:
        first = step.start // self.blocks.world_size
        picks = self.blocks.picks(range(first, first + len(step.positions)))
        return partial(self._make, [(number, self._window(number), rows) for number, rows in picks])

    def _window(self, number: int) -> Reader:
        if self.windows is None:
            jobs = _window_jobs(self.reader, self.blocks, number)
            self.windows = Prefetcher(jobs, self.ahead, 1, may_help=False)
            # At exit it must outlive the threads that wait for it. Their end leads to `close`.
            self.windows.close.atexit = False
        if number != self.number:
            self.window = self.reader  # The last window can go before another one comes.
            self.number, self.window = number, self.windows.get()
        return self.window

    def close(self) -> None:
        if self.windows:
            self.windows.close()

    def _make(self, picks: list[tuple[int, Reader, Int64s]]) -> Any:
        first = picks[0][1] if picks else self.reader
        try:
            if len(picks) == 1:
                return first.read(picks[0][2], threads=1)
            sinks = first.sinks(sum(len(rows) for _, _, rows in picks))
            for _, window, rows in picks:
                window.fill(sinks, rows, 1)
        except CheckError:
            pass
        else:
            return first.finish(sinks)
        # A window knows no paths or record numbers, so the files get to report the error.
        runs = [
            np.concatenate([*map(row_array, self.blocks.runs(n))])[rows] for n, _, rows in picks
        ]
        return self.reader.read(np.concatenate(runs), threads=1)


def _window_jobs(reader: Reader, blocks: Blocks, first: int) -> Jobs:
    plain = Reader(reader.source(), reader.settings, None, None, None).recycling(1)
    for number in range(first, len(blocks.stretch[:: blocks.window_length])):
        yield partial(_read_window, reader, plain, blocks, number)


def _read_window(reader: Reader, plain: Reader, blocks: Blocks, number: int) -> Reader:
    """A reader that converts as `reader` does, of the window's rows as `plain` reads them."""
    sinks = plain.sinks(len(blocks.window(number)))
    for run in blocks.runs(number):
        plain.fill(sinks, run, 1)
    columns = plain.finish(sinks)
    columns = {None: columns} if plain.bare else columns
    window = reader.over(
        {name: (table_of(column, reader.settings), None) for name, column in columns.items()}
    )
    window.prepare()
    return window
