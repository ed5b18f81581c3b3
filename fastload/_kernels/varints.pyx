"""Decode a column's varints once their place in the result is known."""

from libc.stdint cimport int64_t, uint8_t

from fastload._kernels.cursor cimport Cursor, over

cdef extern from "c/varint.h" nogil:
    void fl_choose_varints()
    bint fl_unpack_varints(Cursor run, uint8_t* out, int64_t count)

# Fewer bytes take less time than getting the GIL back would.
cdef int64_t WORTH_RELEASING = 32 << 10

fl_choose_varints()


def unpack(const uint8_t[::1] data, uint8_t[::1] out):
    """Fill `out`, the bytes of an int64 array, from as many varints."""
    cdef uint8_t* into = <uint8_t*>over(out).at
    cdef bint exact
    if data.shape[0] < WORTH_RELEASING:
        exact = fl_unpack_varints(over(data), into, out.shape[0] // 8)
    else:
        with nogil:
            exact = fl_unpack_varints(over(data), into, out.shape[0] // 8)
    if not exact:
        raise ValueError("the varints don't fit the array")
