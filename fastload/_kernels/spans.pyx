"""Which bytes some ranges need, and where those lie once they have been brought to memory."""

from numpy import empty, int64, lexsort

cimport cython
from cpython.buffer cimport PyBuffer_Release
from libc.stdint cimport int64_t
from libc.string cimport memset

from fastload._kernels.locate cimport Numbers, Ranges, bind, number, ranges_of
from fastload._kernels.route cimport Route

# The rows of an array of spans. Span i is the bytes from its START to its STOP in its SHARD.
cdef enum:
    SHARD, START, STOP, PLACE

# Fewer spans take less time than getting the GIL back would.
cdef int64_t WORTH_RELEASING = 2048


def spans_of(Ranges ranges not None, Route route not None):
    """The span that the route needs of each entry."""
    cdef Numbers[3] given
    cdef int64_t i, count, stride = route.stride * abs(ranges.step)
    cdef int64_t[:, ::1] spans
    memset(given, 0, sizeof(given))
    try:
        count = abs(bind(&given[0], ranges.positions))
        if (bind(&given[1], ranges.shards) not in (-1, count)
                or bind(&given[2], ranges.counts) not in (-1, count)):
            raise ValueError("the ranges' arrays differ in length")
        spans = result = empty((3, count), int64)
        for i in range(count):
            spans[SHARD, i] = number(&given[1], i)
            spans[START, i] = number(&given[0], i) + route.first
            spans[STOP, i] = spans[START, i] + (number(&given[2], i) - 1) * stride + route.extent
        return result
    finally:
        for i in range(3):
            PyBuffer_Release(&given[i].view)


@cython.final
cdef class Inventory:
    """Spans in file order and end to end. Those that overlap or are within `gap` become one.

    `spans` has a fourth row, for the place of each among the `size` bytes of them all.
    """

    cdef readonly object spans
    cdef readonly int64_t size
    cdef int64_t[:, ::1] own
    cdef int64_t count

    def __cinit__(self, spans, int64_t gap):
        cdef const int64_t[:, :] given = spans
        cdef const Py_ssize_t[::1] order = lexsort((spans[START], spans[SHARD]))
        cdef int64_t i, k, last = -1, done = 0
        self.own = merged = empty((4, len(order)), int64)
        for i in range(len(order)):
            k = order[i]
            if (last < 0 or given[SHARD, k] != self.own[SHARD, last]
                    or given[START, k] - self.own[STOP, last] > gap):
                last += 1
                self.own[SHARD, last], self.own[PLACE, last] = given[SHARD, k], done
                self.own[START, last] = self.own[STOP, last] = given[START, k]
            self.own[STOP, last] = max(self.own[STOP, last], given[STOP, k])
            done = self.own[PLACE, last] + self.own[STOP, last] - self.own[START, last]
        self.spans, self.count, self.size = merged[:, : last + 1], last + 1, done

    cdef int64_t place_of(self, int64_t shard, int64_t start, int64_t stop) noexcept nogil:
        """Where these bytes are, or -1 unless all of them are here."""
        cdef int64_t half, next, k = 0, count = self.count
        while count > 1:
            half = count // 2
            next = self.own[SHARD, k + half]
            k += half * ((next < shard) | (next == shard) & (self.own[START, k + half] <= start))
            count -= half
        if count and self.own[SHARD, k] == shard:
            if self.own[START, k] <= start and stop <= self.own[STOP, k]:
                return self.own[PLACE, k] + start - self.own[START, k]
        return -1

    cdef int64_t claim(self, int64_t[:, ::1] spans, int64_t[:, ::1] found, int64_t owner,
                       int64_t first) noexcept nogil:
        """Note the owner and position of each span that is here and has none. Return how many."""
        cdef int64_t i, place, claimed = 0
        for i in range(spans.shape[1]):
            if found[0, i] < 0:
                place = self.place_of(spans[SHARD, i], spans[START, i], spans[STOP, i])
                if place >= 0:
                    found[0, i], found[1, i], claimed = owner, place - first, claimed + 1
        return claimed


def relocated(list inventories, Ranges ranges not None, Route route not None):
    """The same ranges with the inventories as shards, or None if an entry is whole in none."""
    cdef int64_t[:, ::1] spans = spans_of(ranges, route), found
    cdef int64_t owner, left = spans.shape[1]
    cdef Inventory inventory
    cdef Ranges moved
    found = result = empty((2, left), int64)
    found[0, :] = -1
    for owner in range(len(inventories)):
        inventory = <Inventory?>inventories[owner]
        if left < WORTH_RELEASING:
            left -= inventory.claim(spans, found, owner, route.first)
        else:
            with nogil:
                left -= inventory.claim(spans, found, owner, route.first)
    if left:
        return None
    moved = ranges_of(result[0], result[1], ranges.counts, ranges.places)
    moved.step = ranges.step
    return moved
