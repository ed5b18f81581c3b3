cimport cython
from libc.stdint cimport int64_t, intptr_t


@cython.final
cdef class Mapping:
    cdef char* pages
    cdef int64_t size
    cdef bint bounded  # it counts towards the process's bound
    cdef double used   # when a read last asked for it
    cdef object __weakref__


cdef int64_t mappable(int64_t size, bint bounded) except -1
cdef Mapping mapped(intptr_t handle, int64_t size, bint bounded)
