"""The varint lengths of TensorFlow string tensors. `tf_string.py` describes the layouts."""

from libc.stdint cimport int64_t, uint8_t, uint64_t

from fastload._kernels.cursor cimport Cursor, cut, delimited, left, over, put_varint, varint
from fastload._kernels.native cimport fl_get_u64


def follow_table(const uint8_t[::1] table, const uint8_t[::1] region, int64_t[::1] starts,
                 int64_t[::1] lengths):
    """Find the string at each offset of `table`. Return the first outside `region`, or -1."""
    cdef Cursor rest, text, whole = over(region)
    cdef int64_t i, wrong = -1
    with nogil:
        for i in range(starts.shape[0]):
            if not (cut(whole, fl_get_u64(&table[8 * i], 0), left(&whole), &rest)
                    and delimited(&rest, &text)):
                wrong = i
                break
            starts[i], lengths[i] = text.at - whole.at, left(&text)
    return wrong


def read_lengths(const uint8_t[::1] data, int64_t[::1] lengths):
    """Read a varint for each length. Return the first that can't fit (or -1), and their size."""
    cdef Cursor rest = over(data)
    cdef uint64_t length = 0
    cdef int64_t i, total = 0, wrong = -1
    with nogil:
        for i in range(lengths.shape[0]):
            if not varint(&rest, &length) or length > <uint64_t>(data.shape[0] - total):
                wrong = i
                break
            lengths[i] = length
            total += length
    return wrong, data.shape[0] - left(&rest)


def write_varints(const int64_t[::1] values, uint8_t[::1] out, int64_t[::1] offsets):
    """Write each value at out[offsets[i]:offsets[i + 1]]. `out` has 10 bytes for each."""
    cdef int64_t i
    with nogil:
        offsets[0] = 0
        for i in range(values.shape[0]):
            offsets[i + 1] = put_varint(&out[offsets[i]], values[i]) - &out[0]
