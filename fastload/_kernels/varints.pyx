"""Decode a column's varints once their place in the result is known."""

from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer)
from libc.stdint cimport int64_t, uint8_t

from fastload._kernels.cursor cimport Cursor, over

cdef extern from "c/varint.h" nogil:
    void fl_choose_varints()
    bint fl_unpack_varints(Cursor run, uint8_t* out, int64_t count)

# Fewer bytes take less time than getting the GIL back would.
cdef int64_t WORTH_RELEASING = 32 << 10

fl_choose_varints()


def unpack(const uint8_t[::1] data, out):
    """Fill `out`, a contiguous int64 array, from as many varints."""
    cdef Py_buffer view
    cdef bint exact
    PyObject_GetBuffer(out, &view, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE)
    if data.shape[0] < WORTH_RELEASING:
        exact = fl_unpack_varints(over(data), <uint8_t*>view.buf, view.len // 8)
    else:
        with nogil:
            exact = fl_unpack_varints(over(data), <uint8_t*>view.buf, view.len // 8)
    PyBuffer_Release(&view)
    if not exact:
        raise ValueError("the varints don't fit the array")
