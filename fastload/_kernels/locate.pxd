cimport cython
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyObject_GetBuffer
from libc.stdint cimport int64_t


@cython.final
cdef class Ranges:
    cdef readonly object shards, positions, counts, places
    cdef readonly int64_t step
    cdef public bint scans


# A number for each entry, or one for them all.
cdef struct Numbers:
    const int64_t* each
    int64_t only
    Py_buffer view


cdef inline Py_ssize_t bind(Numbers* numbers, object value) except -2:
    """Return how many there are, or -1 for an integer. The caller releases the view."""
    if isinstance(value, int):
        numbers.only = value
        return -1
    PyObject_GetBuffer(value, &numbers.view, PyBUF_C_CONTIGUOUS)
    if numbers.view.ndim != 1 or numbers.view.itemsize != 8:
        raise ValueError("kernels take integers, and arrays of int64")
    numbers.each = <const int64_t*>numbers.view.buf
    return numbers.view.shape[0]


cdef inline int64_t number(const Numbers* numbers, int64_t i) noexcept nogil:
    return numbers.each[i] if numbers.each else numbers.only


cdef inline Ranges ranges_of(shards, positions, counts, places):
    cdef Ranges ranges = Ranges.__new__(Ranges)
    ranges.shards, ranges.positions, ranges.counts = shards, positions, counts
    ranges.places, ranges.step = places, 1
    return ranges
