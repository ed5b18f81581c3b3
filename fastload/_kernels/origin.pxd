cimport cython
from libc.stdint cimport int64_t, intptr_t

from fastload._kernels.mapping cimport Mapping
from fastload._kernels.system cimport fl_stamps

cdef enum:
    # From this size, a read of its own is about as quick as a mapping.
    LARGE_RUN = 32 << 10


@cython.final
cdef class Descriptor:
    cdef readonly intptr_t handle
    cdef bint counted  # it is one of those that gathers keep


@cython.final
cdef class Inode:
    cdef readonly str location
    cdef readonly object name
    cdef public Inode original  # of a copy: the file that must be unchanged too
    cdef public object restore  # of a copy: makes it again, and returns the new Inode
    cdef public object mmap     # as the argument of `open`
    cdef public bint never_kept_open  # It is one of too many files for that.
    cdef object error, head, mapping
    cdef bytes encoded
    cdef object successors
    cdef const char* path
    cdef fl_stamps stamps
    cdef bint inode_drifts
    cdef Descriptor kept
    cdef int64_t small_reads

    cdef Descriptor opened(self, int hint)
    cdef Descriptor lend_descriptor(self)
    cdef Mapping current_mapping(self)
    cdef Mapping lend_mapping(self, int64_t small_reads)
    cdef bint unchanged(self, intptr_t handle) noexcept nogil
    cpdef confirm(self)
    cdef int become(self, Inode other) except -1
    cdef int fail(self, int64_t status) except -1


@cython.final
cdef class Origin:
    cdef readonly Inode inode  # None for memory
    cdef readonly object owner
    cdef readonly int64_t size
    cdef int64_t base
    cdef const char* memory    # its first byte
    cdef Py_buffer view
    cdef readonly Descriptor descriptor  # a stream's own


cdef int hint_for(bint scan) noexcept nogil
