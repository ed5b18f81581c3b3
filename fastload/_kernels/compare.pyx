"""Comparing each string of a column with one string."""

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcmp


def mark_equal(const uint8_t[::1] values, const int64_t[::1] offsets, const uint8_t[::1] text,
               uint8_t[::1] out):
    """Set `out[i]` to whether `values[offsets[i]:offsets[i + 1]]` is `text`."""
    cdef int64_t i, start, stop, size = text.shape[0]
    with nogil:
        for i in range(out.shape[0]):
            start, stop = offsets[i], offsets[i + 1]
            # The offsets are a public array, so they may have changed since they were checked.
            if not 0 <= start <= stop <= values.shape[0]:
                raise ValueError("the offsets of these strings lie outside their values")
            out[i] = stop - start == size and (
                size == 0 or memcmp(&values[start], &text[0], size) == 0)
