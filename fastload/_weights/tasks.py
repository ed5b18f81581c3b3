"""Reading many whole tensors, of any number of files, as one list of tasks in file order.

A tensor that is contiguous in its file and in memory is a run of single elements. So all tensors of
one dtype share a route, whatever their shapes, and the plan is a few operations on arrays.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastload._core.source import Seekable, new_buffer
from fastload._kernels.origin import Origin
from fastload._kernels.route import Route
from fastload._kernels.tensors import gather_pieces, window
from fastload._values.arrays import Array, Int64s
from fastload._values.runs import expand_runs

# A task reads this much of a local file at most, and at least where there is enough.
LARGEST_TASK, SMALLEST_TASK = 16 << 20, 1 << 20
# A task that may map its part of the file is smaller, since mapped pages count as resident.
LARGEST_WINDOW = 8 << 20
# Tensors below this size share a read with their neighbours, into a buffer that stays in the cache.
SMALL_TENSOR, SHARED_READ = 32 << 10, 512 << 10
# A shared read is a task of its own, which costs more than reading fewer tensors one by one.
FEWEST_SHARING = 8
# A task's jobs all exist at once, so their number is bounded.
MOST_JOBS = 1024
# The bytes that all threads together hold of a source that kernels can't read in place.
MOST_FETCHED = 24 << 20

# A value that failed its check: the tensor's number, the flat index and the value.
FailedCheck = tuple[int, int, float]


class ReadTask(NamedTuple):
    """A read of about `size` bytes, from `start` of a file on, that any thread can do."""

    start: int
    size: int
    run: Callable[[], Sequence[FailedCheck]]


def task_size(source: Seekable, total: int, threads: int) -> int:
    """How much of `source` one task reads, if `threads` share `total` bytes."""
    size = max(SMALLEST_TASK, min(LARGEST_TASK, total // (4 * threads)))
    if source.origin:
        return size
    # A task ends with a whole element, which may reach a few bytes further.
    return max(16, min(size, MOST_FETCHED // threads, source.largest_read - 8))


def _chunks(starts: Int64s, sizes: Int64s, itemsizes: Int64s, step: int) -> Int64s:
    """Cut tensors at the first element from each multiple of `step` on.

    Each row of the result is a chunk: (tensor, byte position, number of elements, first element).
    """
    order = np.argsort(starts, kind="stable")
    first_blocks = starts[order] // step
    block_counts = (starts + sizes)[order] // step - first_blocks + 1
    tensors = order.repeat(block_counts)
    blocks = expand_runs(first_blocks, block_counts)
    starts, sizes, itemsizes = starts[tensors], sizes[tensors], itemsizes[tensors]

    def elements_before(positions: Int64s) -> Any:
        return ((positions - starts).clip(0, sizes) + itemsizes - 1) // itemsizes

    first, stop = elements_before(blocks * step), elements_before((blocks + 1) * step)
    chunks: Int64s = np.stack([tensors, starts + first * itemsizes, stop - first, first], axis=1)
    return chunks[stop > first]  # type: ignore[no-any-return]


def _share_reads(positions: Int64s, sizes: Int64s) -> Array:
    """Which chunks, in file order, belong to small tensors that have enough small neighbours."""
    small = sizes < SMALL_TENSOR
    blocks = positions // SHARED_READ
    neighbours = blocks[small].searchsorted(blocks, "right") - blocks[small].searchsorted(blocks)
    return small & (neighbours >= FEWEST_SHARING)


def tasks_for(
    source: Seekable,
    starts: Int64s,
    sizes: Int64s,
    routes: list[Route],
    targets: list[Array],
    step: int,
    bypass_cache: bool,
) -> Iterator[ReadTask]:
    """The tasks that move one file's tensors, each along its route of elements, to its target."""
    maps = bypass_cache and source.origin is not None
    if maps:
        step = min(step, LARGEST_WINDOW)
    itemsizes = np.array([route.stride for route in routes], np.int64)
    chunks = _chunks(starts, sizes, itemsizes, step)
    tensors, positions, counts, _ = chunks.T
    stops = positions + counts * itemsizes[tensors]
    if source.origin:
        shared = _share_reads(positions, sizes[tensors])
        blocks = positions // np.where(shared, SHARED_READ, step)
    else:
        shared = np.ones(len(chunks), bool)
        blocks = positions // step
    starts_task = np.ones(len(chunks), bool)
    starts_task[1:] = (blocks[1:] != blocks[:-1]) | (shared[1:] != shared[:-1])
    starts_task[1:] |= positions[1:] - stops[:-1] > source.widest_gap

    def run(some: Int64s, start: int, size: int, buffered: bool) -> list[FailedCheck]:
        origin, base = source.origin, 0
        if buffered or origin is None:
            buffer = new_buffer(size)
            source.read_at(buffer, start)
            origin, base = Origin(buffer), start
        elif maps and size >= SMALLEST_TASK:
            origin, base = window(origin, start, size), start
        failures: list[FailedCheck] = []
        for at in range(0, len(some), MOST_JOBS):
            jobs = some[at : at + MOST_JOBS]
            failures += gather_pieces(routes, targets, origin, base, jobs, bypass_cache)
        return failures

    for first, stop in pairwise([*np.flatnonzero(starts_task).tolist(), len(chunks)]):
        start = int(positions[first])
        size = int(stops[stop - 1]) - start
        yield ReadTask(
            start, size, partial(run, chunks[first:stop], start, size, bool(shared[first]))
        )
