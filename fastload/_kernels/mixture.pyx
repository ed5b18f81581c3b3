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


cdef struct PhaseRow:
    int64_t start, first_leaf, leaf_count


cdef struct TreeLeaf:
    # The left share, in 2**64ths, of the fork whose right side begins with this leaf.
    uint64_t fork
    uint64_t source
    # How many records the source has given in earlier phases.
    uint64_t given


cdef struct Sources:
    const int64_t* starts
    const PhaseRow* phases
    const TreeLeaf* leaves
    int64_t phase_count
    bint shuffle
    uint64_t purpose, seed


def draw(int64_t[::1] positions, const int64_t[::1] starts, const int64_t[:, ::1] phases,
         const uint64_t[:, ::1] leaves, key):
    """Replace each position by its row among the sources, which lie end to end from `starts`.

    Each phase of the weights has its own tree. A row of `phases` is a `PhaseRow`, and of `leaves` a
    `TreeLeaf`. `key` is None for file order, or two words, to which each pass adds its source and
    its number.
    """
    cdef Sources sources
    if not (phases.shape[0] and leaves.shape[0] and phases.shape[1] == leaves.shape[1] == 3):
        raise ValueError("there must be a phase, with a leaf for each of its sources")
    sources.starts = &starts[0]
    sources.phases = <const PhaseRow*>&phases[0, 0]
    sources.leaves = <const TreeLeaf*>&leaves[0, 0]
    sources.phase_count = phases.shape[0]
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
    cdef const PhaseRow* phase
    cdef const TreeLeaf* leaf
    cdef Network network
    for i in range(positions.shape[0]):
        phase = phase_at(sources, positions[i])
        drawn = positions[i] - phase.start
        leaf = descend(sources.leaves + phase.first_leaf, phase.leaf_count, &drawn)
        source = leaf.source
        drawn += leaf.given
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


cdef inline const PhaseRow* phase_at(const Sources* sources, int64_t position) noexcept nogil:
    cdef int64_t middle, first = 0, stop = sources.phase_count
    while stop - first > 1:
        middle = (first + stop) // 2
        if sources.phases[middle].start <= position:
            first = middle
        else:
            stop = middle
    return sources.phases + first


cdef inline const TreeLeaf* descend(const TreeLeaf* leaves, int64_t count,
                                    uint64_t* position) noexcept nogil:
    """Return a position's leaf, and replace it by how many positions went there before."""
    cdef int64_t middle, first = 0, stop = count
    cdef uint64_t share, fraction, gone_left, half = <uint64_t>1 << 63
    while stop - first > 1:
        middle = (first + stop) // 2
        share = leaves[middle].fork
        # These are the two words of position * share + half.
        fraction = position[0] * share + half
        gone_left = fl_multiply_high(position[0], share) + (fraction < half)
        if fraction + share < fraction:
            position[0], stop = gone_left, middle
        else:
            position[0], first = position[0] - gone_left, middle
    return leaves + first
