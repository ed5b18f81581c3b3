cimport cython
from libc.stdint cimport int64_t, intptr_t, uint64_t
from libc.string cimport memcpy


cdef extern from "c/read.h" nogil:
    int64_t fl_read_at(intptr_t handle, char* into, int64_t size, int64_t offset)


# What one reader of an origin holds.
cdef struct Access:
    const char* memory  # NULL for a file
    intptr_t handle
    int64_t base, size


cdef inline int64_t read_at(
        const Access* source, char* into, int64_t size, int64_t offset) noexcept nogil:
    """Return the bytes read, fewer at the end, or minus the system's error."""
    size = min(size, source.size - offset)
    if size <= 0 or offset < 0:
        return 0
    if not source.memory:
        return fl_read_at(source.handle, into, size, source.base + offset)
    memcpy(into, source.memory + offset, size)
    return size


# A file that must be as it was, for what is read to be right.
@cython.final
cdef class Watch:
    cdef bytes location
    cdef const char* path
    cdef uint64_t[4] stamps
    cdef Watch next

    cdef bint holds(self) noexcept nogil


cdef class Origin:
    cdef readonly object owner
    cdef Origin whole  # what this is a view of
    cdef Py_buffer view
    cdef void* mapping  # its own, which it unmaps
    cdef Access access
    cdef const char* path  # of a file that each reader opens for itself; otherwise NULL
    cdef bint hinted       # it is a file with the hint for gathers
    cdef Watch watch

    cdef bint enter(self, Access* access) noexcept nogil
    cdef void leave(self, Access* access) noexcept nogil
    cdef bint unchanged(self) noexcept nogil
    cdef int fail(self, int64_t status) except -1
