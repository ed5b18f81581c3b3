from libc.stdint cimport int64_t, intptr_t, uint64_t


cdef class Origin:
    cdef readonly object owner
    cdef Origin whole  # what this is a region of
    cdef Py_buffer view
    cdef const char* memory  # NULL for a file
    cdef intptr_t handle
    cdef int64_t base, size
    cdef bytes location
    cdef const char* watched
    cdef uint64_t[4] stamps

    cdef int64_t read(self, char* into, int64_t size, int64_t offset) noexcept nogil
    cdef bint unchanged(self) noexcept nogil
    cdef int fail(self, int64_t status) except -1
