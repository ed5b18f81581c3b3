"""Fetching the bytes of an epoch's steps ahead of the reads that will want them.

Steps pass through here in order, on one thread at a time. Their batches are then made in parallel.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from fastload._batching.schedules import InOrder
from fastload._core.options import READS_AT_ONCE, Budget
from fastload._core.readahead import DEPTH
from fastload._core.rows import Context, Cursors, Prefetched, RowSource, Runs, prefetch
from fastload._core.schedule import Step, Window
from fastload._kernels.executor import Executor
from fastload._kernels.memory import Recycler
from fastload._storage.scanning import scanning
from fastload._values.arrays import Int64s, row_array
from fastload._values.errors import TruncationError

# A disk serves scattered runs faster when it is asked for this many at a time.
RUNS_AT_ONCE = 4
# An epoch in order fetches about this many bytes at a time from what kernels can't read in place.
IN_ORDER_SIZE = 4 << 20
# From remote files it fetches up to this many, since each request costs a wait and much Python.
REMOTE_SIZE = 16 << 20
# A stream is inflated this many fetches ahead, so that its thread needn't wait for the batches.
STREAM_AHEAD = 4
# What lies between two ranges of a stream has to be inflated, and up to this much is counted.
STREAM_GAP = 64 << 10

# An epoch over remote files starts by filling all its windows at once, and fresh pages for those
# can take longer than the download. So each epoch leaves its memory to the next.
_REMOTE_WINDOWS = Recycler(DEPTH + 1, (DEPTH + 1) * REMOTE_SIZE)

Task = TypeVar("Task")
Result = TypeVar("Result")
# A step, and the bytes that were fetched for it.
Fetched = tuple[Step, Sequence[Prefetched]]


def read_ahead(
    source: RowSource, steps: Iterator[Step], *, threaded: bool, threads: int = 1
) -> Iterator[Fetched]:
    """Each step with its bytes. If `threaded`, those of later steps are fetched meanwhile."""
    first = next(steps, None)
    if first is None:
        return
    steps, tables = chain([first], steps), source.tables()
    in_place = all(table.in_place() for table in tables)
    if first.windows:
        fetched = _by_windows(source, steps, first.windows[0], threaded)
    elif isinstance(first.rows, range) and not in_place:
        fetched = _in_order(source, steps, threaded, threads)
    elif any(table.streams() for table in tables):
        # One step at a time has its shards unpacked, or the threads would queue for the same ones.
        fetched = _scattered(source, steps, 1, threaded)
    elif any(table.in_flight > 1 and not table.in_place() for table in tables):
        fetched = _scattered(source, steps, READS_AT_ONCE // 2, threaded)
    else:
        fetched = ((step, ()) for step in steps)
    for step, prefetched in fetched:
        if step.filler is not None and not in_place:
            context = Context(Budget(0), 1, cursors=Cursors())
            prefetched = [*prefetched, prefetch(source, step.filler, context)]
        yield step, prefetched


def read_uncounted(source: RowSource, schedule: InOrder, position: int) -> Iterator[Fetched]:
    """The same for an epoch in order, whose length is found out only by getting to its end."""
    context = Context(Budget(0), 1, cursors=Cursors())
    stride = schedule.batch_size * schedule.world_size
    following: int | None = position
    # Every rank has to pass over every record, so those of one machine share what they fetch.
    with scanning(source.files() if schedule.world_size > 1 else (), quiet=True):
        while following is not None:
            # A step is the same for any length that leaves room for a whole step after it.
            length = source.count_through(range(following, following + 2 * stride), context)
            step = next(replace(schedule, length=length).steps(0, 0, following), None)
            if step is None:
                return
            yield step, [prefetch(source, step.rows, context)]
            following = step.following


def _scattered(
    source: RowSource, steps: Iterator[Step], depth: int, threaded: bool
) -> Iterator[Fetched]:
    """Remote records come by way of the cache, and those of several steps at once."""

    def read(step: Step) -> Fetched:
        return step, [prefetch(source, step.rows, Context(Budget(0), 1), True)]

    return _prefetched(steps, read, depth, threaded)


def _by_windows(
    source: RowSource, steps: Iterator[Step], first: Window, threaded: bool
) -> Iterator[Fetched]:
    """Each window is read into memory as it is stored, and decoded as batches are taken."""
    cursors = Cursors(lanes=True) if first.continues else None
    context = Context(Budget(0), RUNS_AT_ONCE if threaded else 1, Recycler(1), cursors=cursors)

    def windows(window: Window | None) -> Iterator[Window]:
        while window:
            yield window
            window = window.following()

    fetched = _prefetched(
        windows(first), lambda window: prefetch(source, window.rows(), context), 1, threaded
    )
    current = None
    for step in steps:
        prefetched: list[Prefetched] = []
        for window in step.windows:
            if window is not current and window != current:
                holdings: Prefetched = {}  # The last window can go before another one comes.
                current, holdings = window, next(fetched)
            prefetched.append(holdings)
        yield step, prefetched


class Fetch(NamedTuple):
    """Ascending rows that are fetched together."""

    rows: Runs
    # The steps whose last row is among them, and whether a later step's first row is too.
    steps: list[Step]
    begins_another: bool


def _in_order(
    source: RowSource, steps: Iterator[Step], threaded: bool, threads: int
) -> Iterator[Fetched]:
    """Compressed files are streamed, and only the decoding of their records is parallel."""
    tables, cursors = source.tables(), Cursors(threads if threaded else 1)
    # Ranges can be fetched in any order, unlike the bytes of a stream.
    if any(each.in_flight > 1 for each in tables) and not any(each.streams() for each in tables):
        at_once, ahead, size, edges = DEPTH, DEPTH, REMOTE_SIZE, source.edges()
        context = Context(Budget(0), 1, _REMOTE_WINDOWS)
    else:
        at_once, ahead, size, edges = 1, STREAM_AHEAD, IN_ORDER_SIZE, np.zeros(1, np.int64)
        context = Context(Budget(0), 1, Recycler(ahead + 1), cursors=cursors)
    record_size = max(1, source.record_size())
    gap = max(getattr(file, "widest_gap", STREAM_GAP) for file in source.files())
    fetches = _fetches(steps, size // record_size, gap // record_size, edges)

    def read(fetch: Fetch) -> tuple[Fetch, Prefetched | TruncationError]:
        try:
            holdings = prefetch(source, fetch.rows, context)
            if fetch.steps and fetch.steps[-1].following is None:
                cursors.finish()
        except TruncationError as error:
            return fetch, error
        return fetch, holdings

    prefetched: list[Prefetched] = []
    for fetch, holdings in _prefetched(fetches, read, at_once, threaded, ahead):
        if isinstance(holdings, TruncationError):
            # The batches that lie before the cut come first, as they do from a plain file.
            again = Context(Budget(0), 1, cursors=Cursors())
            for step in fetch.steps:
                if step.following is not None:
                    yield step, [prefetch(source, step.rows, again)]
            raise holdings
        prefetched = [*prefetched, holdings]
        for step in fetch.steps:
            # A range could run from one fetch into the next, but a single row can't.
            yield (
                step._replace(rows=row_array(step.rows)) if len(prefetched) > 1 else step,
                prefetched,
            )
            prefetched = [holdings]
        if not fetch.begins_another:
            prefetched = []


def _fetches(steps: Iterator[Step], most: int, gap: int, edges: Int64s) -> Iterator[Fetch]:
    """Group the steps' ranges, up to `most` rows at a time but at least a step's.

    The other ranks' rows count where up to `gap` lie between two steps, since they come along. A
    fetch ends with a file where it can, since no request spans two, and otherwise with a step.
    """
    waiting: list[Step] = []
    parts: list[range] = []  # What is still to be fetched of each waiting step.
    count = 0

    def cost(rows: range, before: list[range]) -> int:
        between = rows.start - before[-1].stop if before else 0
        return len(rows) + (between if between <= gap else 0)

    for step in steps:
        assert isinstance(step.rows, range)
        count += cost(step.rows, parts)
        waiting.append(step)
        parts.append(step.rows)
        while count > most and len(parts) > 1:
            limit = max(parts[-1].start, parts[-1].stop - (count - most))
            edge = int(edges[edges.searchsorted(limit, "right") - 1])
            stop = edge if edge > parts[0].start else parts[-1].start
            done = sum(rows.stop <= stop for rows in parts)
            fetched = Runs.of(range(rows.start, min(rows.stop, stop)) for rows in parts)
            begins_another = done < len(parts) and parts[done].start < stop
            yield Fetch(fetched, waiting[:done], begins_another)
            waiting = waiting[done:]
            parts = [range(max(rows.start, stop), rows.stop) for rows in parts[done:]]
            count = sum(cost(rows, parts[max(0, k - 1) : k]) for k, rows in enumerate(parts))
    if waiting:
        yield Fetch(Runs.of(parts), waiting, False)


def _prefetched(
    tasks: Iterable[Task],
    read: Callable[[Task], Result],
    at_once: int,
    threaded: bool,
    ahead: int | None = None,
) -> Iterator[Result]:
    threads = at_once if threaded else 0
    results = Executor(tasks, lambda task, _: read(task), threads, ahead or at_once, False)
    try:
        yield from results
    finally:
        results.close()
