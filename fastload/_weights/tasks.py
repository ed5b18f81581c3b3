"""Reading many whole tensors, of any number of files, as one list of tasks in file order.

A tensor that is contiguous in its file and in memory is a run of single elements. So all tensors of
one dtype share a route, whatever their shapes, and the plan is a few operations on arrays.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastload._core.source import Seekable, new_buffer
from fastload._kernels.origin import Origin
from fastload._kernels.route import Route
from fastload._kernels.tensors import gather_pieces
from fastload._values.arrays import Array, Int64s
from fastload._values.runs import expand_runs

# A task reads this much of a local file at most, and at least where there is enough.
LARGEST_TASK, SMALLEST_TASK = 16 << 20, 1 << 20
# Tensors below this size share a read with their neighbours, into a buffer that stays in the cache.
SMALL_TENSOR, SHARED_READ = 32 << 10, 512 << 10
# A shared read is a task of its own, which costs more than reading fewer tensors one by one.
FEWEST_SHARING = 8
# A task's jobs all exist at once, so their number is bounded.
MOST_JOBS = 1024
# The bytes that all threads together hold of a source that kernels can't read in place.
MOST_FETCHED = 24 << 20

# A value that failed its check: the tensor's number, the flat index and the value.
Misfit = tuple[int, int, float]


class Errand(NamedTuple):
    """A read of about `size` bytes, from `start` of a file on, that any thread can do."""

    start: int
    size: int
    run: Callable[[], Sequence[Misfit]]


def task_size(source: Seekable, total: int, threads: int) -> int:
    """How much of `source` one task reads, if `threads` share `total` bytes."""
    size = max(SMALLEST_TASK, min(LARGEST_TASK, total // (4 * threads)))
    if source.origin:
        return size
    # A task ends with a whole element, which may reach a few bytes further.
    return max(16, min(size, MOST_FETCHED // threads, source.largest_read - 8))


def cut(starts: Int64s, sizes: Int64s, itemsizes: Int64s, step: int) -> Int64s:
    """Cut tensors at the first element from each multiple of `step` on.

    Each row of the result is a piece: (tensor, byte position, number of elements, first element).
    """
    order = np.argsort(starts, kind="stable")
    firsts, lasts = starts[order] // step, (starts + sizes)[order] // step
    tensors, cells = order.repeat(lasts - firsts + 1), expand_runs(firsts, lasts - firsts + 1)
    starts, sizes, itemsizes = starts[tensors], sizes[tensors], itemsizes[tensors]
    first, stop = (
        -(-(at * step - starts).clip(0, sizes) // itemsizes) for at in (cells, cells + 1)
    )
    pieces: Int64s = np.stack([tensors, starts + first * itemsizes, stop - first, first], axis=1)
    return pieces[stop > first]  # type: ignore[no-any-return]


def sharing(positions: Int64s, sizes: Int64s) -> Array:
    """Which pieces, in file order, belong to small tensors that have enough small neighbours."""
    small, cells = sizes < SMALL_TENSOR, positions // SHARED_READ
    neighbours = cells[small].searchsorted(cells, "right") - cells[small].searchsorted(cells)
    return small & (neighbours >= FEWEST_SHARING)


def errands_of(
    source: Seekable,
    starts: Int64s,
    sizes: Int64s,
    routes: list[Route],
    targets: list[Array],
    step: int,
    streams: bool,
) -> Iterator[Errand]:
    """The tasks that move one file's tensors, each along its route of elements, to its target."""
    itemsizes = np.array([route.stride for route in routes], np.int64)
    pieces = cut(starts, sizes, itemsizes, step)
    tensors, positions, counts, _ = pieces.T
    stops = positions + counts * itemsizes[tensors]
    shared = sharing(positions, sizes[tensors]) | (source.origin is None)
    cells = positions // (np.where(shared, SHARED_READ, step) if source.origin else step)
    opens = np.ones(len(pieces), bool)
    opens[1:] = (cells[1:] != cells[:-1]) | (shared[1:] != shared[:-1])
    opens[1:] |= positions[1:] - stops[:-1] > source.widest_gap

    def run(some: Int64s, start: int, size: int, at_once: bool) -> list[Misfit]:
        origin, base = source.origin, 0
        if at_once or origin is None:
            source.read_at(buffer := new_buffer(size), start)
            origin, base = Origin(buffer), start
        return [
            misfit
            for at in range(0, len(some), MOST_JOBS)
            for misfit in gather_pieces(
                routes, targets, origin, base, some[at : at + MOST_JOBS], streams
            )
        ]

    for first, stop in pairwise([*np.flatnonzero(opens).tolist(), len(pieces)]):
        start, size = int(positions[first]), int(stops[stop - 1] - positions[first])
        yield Errand(
            start, size, partial(run, pieces[first:stop], start, size, bool(shared[first]))
        )
