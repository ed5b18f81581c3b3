"""Which record stands at a position of a mixture, computed without those before it.

The sources are the leaves of a balanced tree. Of the first n positions that reach a fork, n times
its left share go left, rounded to the nearest. So a position's number among those that go its way
follows from one multiplication, and each level adds less than one record to a source's error.
Saved batch state relies on the exact output: tests/views/test_view_orders.py pins it.
"""

from libc.stdint cimport int64_t, uint64_t

from fastload._kernels.feistel cimport Network, arrange, walk
from fastload._kernels.native cimport fl_multiply_high, mix

cdef enum:
    # Fewer positions take less time than getting the GIL back would.
    WORTH_RELEASING = 512


cdef struct Sources:
    int64_t count
    const int64_t* starts
    const uint64_t* forks
    bint shuffle
    uint64_t purpose, seed


def draw(int64_t[::1] positions, const int64_t[::1] starts, const uint64_t[::1] forks, key):
    """Replace each position by its row among the sources, which lie end to end from `starts`.

    `forks[k]` is the left share, in 2**64ths, of the fork whose right side begins with source k.
    `key` is None for file order, or two words, to which each pass adds its source and its number.
    """
    cdef Sources sources
    if not 0 < forks.shape[0] == starts.shape[0] - 1:
        raise ValueError("every source needs a start and a fork")
    sources.count, sources.starts, sources.forks = forks.shape[0], &starts[0], &forks[0]
    sources.shuffle = key is not None
    sources.purpose, sources.seed = key or (0, 0)
    if positions.shape[0] < WORTH_RELEASING:
        draw_all(&sources, positions)
        return
    with nogil:
        draw_all(&sources, positions)


cdef int draw_all(const Sources* sources, int64_t[::1] positions) except -1 nogil:
    cdef int64_t i, source, length
    cdef uint64_t drawn, row, state
    cdef Network network
    for i in range(positions.shape[0]):
        drawn = positions[i]
        source = descend(sources, &drawn)
        length = sources.starts[source + 1] - sources.starts[source]
        if length <= 0:
            raise ValueError("a source has no records")
        row = drawn % length
        if sources.shuffle:
            state = mix(mix(mix(length) ^ sources.purpose) ^ sources.seed)
            arrange(&network, length, mix(mix(state ^ source) ^ (drawn // length)))
            row = walk(&network, row)
        positions[i] = sources.starts[source] + row
    return 0


cdef inline int64_t descend(const Sources* sources, uint64_t* position) noexcept nogil:
    """Return a position's source, and replace it by how many records that has given before."""
    cdef int64_t middle, first = 0, stop = sources.count
    cdef uint64_t share, fraction, gone_left, half = <uint64_t>1 << 63
    while stop - first > 1:
        middle = (first + stop) // 2
        share = sources.forks[middle]
        # These are the two words of position * share + half.
        fraction = position[0] * share + half
        gone_left = fl_multiply_high(position[0], share) + (fraction < half)
        if fraction + share < fraction:
            position[0], stop = gone_left, middle
        else:
            position[0], first = position[0] - gone_left, middle
    return first
