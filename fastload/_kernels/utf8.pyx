"""Checking that each string of a column is UTF-8."""

from libc.stdint cimport int64_t, uint8_t

cdef extern from "c/utf8.h" nogil:
    bint fl_is_utf8(const uint8_t* text, size_t size)


def find_invalid(const uint8_t[::1] values, const int64_t[::1] offsets, int64_t first=0):
    """The first i from `first` on whose `values[offsets[i]:offsets[i + 1]]` isn't UTF-8, or -1."""
    cdef int64_t i, start, stop, wrong = -1
    with nogil:
        for i in range(first, offsets.shape[0] - 1):
            start, stop = offsets[i], offsets[i + 1]
            # The offsets are a public array, so they may have changed since they were checked.
            if not 0 <= start <= stop <= values.shape[0]:
                raise ValueError("the offsets of these strings lie outside their values")
            if start < stop and not fl_is_utf8(&values[start], stop - start):
                wrong = i
                break
    return wrong
