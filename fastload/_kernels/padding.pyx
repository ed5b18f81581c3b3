"""Filling the gaps that rows of different lengths leave in a dense array.

Arrays come as bytes. Places and counts are in items, each as long as the one that fills the gaps.
"""

from numpy import empty, int64

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset

cdef enum:
    # Fewer bytes take less time than getting the GIL back would.
    WORTH_RELEASING = 1 << 18
    # A filler is repeated to about this many bytes, which are then copied as one.
    BLOCK = 4096


cdef struct Filler:
    const uint8_t* block
    int64_t item_size, block_size
    bint is_one_byte


cdef class Gaps:
    """Writes one item, given as bytes, into gaps. Threads may share it."""

    cdef bytes block
    cdef Filler filler

    def __cinit__(self, bytes item not None):
        self.block = item * max(1, BLOCK // max(1, len(item)))
        self.filler = Filler(self.block, len(item), len(self.block), len(set(item)) == 1)

    def fill(self, uint8_t[::1] target, const int64_t[:, ::1] gaps):
        """Fill `gaps[1, i]` items from each `gaps[0, i]`."""
        if gaps.shape[0] != 2:
            raise ValueError("every gap needs a place and a count")
        if target.shape[0] < WORTH_RELEASING:
            fill_all(&self.filler, target, gaps)
            return
        with nogil:
            fill_all(&self.filler, target, gaps)

    def surround(self, uint8_t[::1] target, const int64_t[:, ::1] layout,
                 const uint8_t[::1] values, const int64_t[::1] offsets):
        """Copy the rows of a ragged column to where `lay_out` put them, and fill their gaps."""
        if layout.shape[0] != 4 or layout.shape[1] != offsets.shape[0] - 1:
            raise ValueError("every row needs a place")
        if target.shape[0] < WORTH_RELEASING:
            copy_all(&self.filler, target, layout, values, offsets)
            return
        with nogil:
            copy_all(&self.filler, target, layout, values, offsets)


cdef inline int fill_one(const Filler* filler, uint8_t[::1] target, int64_t place,
                         int64_t count) except -1 nogil:
    cdef int64_t at = place * filler.item_size, stop = at + count * filler.item_size
    if not 0 <= at <= stop <= target.shape[0]:
        raise IndexError("a gap lies outside its target")
    if filler.is_one_byte and at < stop:
        memset(&target[at], filler.block[0], stop - at)
        return 0
    while at < stop:
        memcpy(&target[at], filler.block, min(filler.block_size, stop - at))
        at += filler.block_size
    return 0


cdef int fill_all(const Filler* filler, uint8_t[::1] target,
                  const int64_t[:, ::1] gaps) except -1 nogil:
    cdef int64_t i
    for i in range(gaps.shape[1]):
        fill_one(filler, target, gaps[0, i], gaps[1, i])
    return 0


cdef int copy_all(const Filler* filler, uint8_t[::1] target, const int64_t[:, ::1] layout,
                  const uint8_t[::1] values, const int64_t[::1] offsets) except -1 nogil:
    cdef int64_t i, to, start, size
    for i in range(layout.shape[1]):
        to = layout[0, i] * filler.item_size
        size = layout[1, i] * filler.item_size
        start = offsets[i] * filler.item_size
        if not (0 <= to <= to + size <= target.shape[0] and 0 <= start <= values.shape[0] - size):
            raise IndexError("a row lies outside its array")
        if size:
            memcpy(&target[to], &values[start], size)
        fill_one(filler, target, layout[2, i], layout[3, i])
    return 0


def widths_of(const int64_t[::1] lengths, list cuts, int64_t multiple):
    """For the rows between each two cuts, the greatest length, rounded up to `multiple`."""
    cdef int64_t i, first, stop, longest
    cdef list widths = []
    for first, stop in zip(cuts, cuts[1:]):
        if not 0 <= first <= stop <= lengths.shape[0]:
            raise IndexError("a cut lies outside the rows")
        longest = 0
        for i in range(first, stop):
            longest = max(longest, lengths[i])
        widths.append((longest + multiple - 1) // multiple * multiple)
    return widths


def lay_out(const int64_t[::1] lengths, list cuts, list widths, const int64_t[::1] places,
            bint left):
    """Four arrays: each row's place and count, and its gap's place and count.

    The rows between two cuts have one width, to which longer ones are cut. They lie end to end,
    unless `places` gives each its row of the target.
    """
    cdef int64_t i, first, stop, width, count, at = 0
    cdef int64_t[:, ::1] layout
    cdef bint has_places = places is not None
    if has_places and places.shape[0] != lengths.shape[0]:
        raise ValueError("every row needs a place")
    layout = result = empty((4, lengths.shape[0]), int64)
    for first, stop, width in zip(cuts, cuts[1:], widths):
        if not 0 <= first <= stop <= lengths.shape[0]:
            raise IndexError("a cut lies outside the rows")
        for i in range(first, stop):
            if has_places:
                at = places[i] * width
            count = min(lengths[i], width)
            layout[0, i] = at + width - count if left else at
            layout[1, i] = count
            layout[2, i] = at if left else at + count
            layout[3, i] = width - count
            at += width
    return result
