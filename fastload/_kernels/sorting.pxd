# Sorting records by length, for the kernels that pack and batch them.

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

cdef enum:
    DIGIT_BITS = 8
    DIGITS = 1 << DIGIT_BITS


cdef inline uint64_t pair(int64_t length, int64_t number) noexcept nogil:
    """Two numbers below 2**32, as one that compares by the first."""
    return <uint64_t>length << 32 | <uint64_t>number


cdef inline int64_t length_of(uint64_t both) noexcept nogil:
    return both >> 32


cdef inline int64_t number_of(uint64_t both) noexcept nogil:
    return both & 0xffffffffULL


cdef inline uint64_t* longest_first(uint64_t* pairs, uint64_t* spare, int64_t count) noexcept nogil:
    """A stable radix sort. It returns whichever of the two buffers has the result."""
    cdef int64_t[DIGITS] places
    cdef int64_t i, digit, total
    cdef uint64_t bits = 0
    cdef int shift = 32
    for i in range(count):
        bits |= pairs[i]
    while shift < 64 and bits >> shift:
        memset(places, 0, sizeof(places))
        for i in range(count):
            places[~pairs[i] >> shift & (DIGITS - 1)] += 1
        total = 0
        for digit in range(DIGITS):
            total += places[digit]
            places[digit] = total - places[digit]
        for i in range(count):
            digit = ~pairs[i] >> shift & (DIGITS - 1)
            spare[places[digit]] = pairs[i]
            places[digit] += 1
        pairs, spare = spare, pairs
        shift += DIGIT_BITS
    return pairs
