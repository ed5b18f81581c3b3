"""Mapped files, which serve scattered rows without a system call for each.

The bound on resident pages is kept by mapping no more than that. Rows past a mapping's end, and
files that get none, are read by position.
"""

from weakref import ref

cimport cython
from libc.stdint cimport int64_t, intptr_t

from fastload._kernels.system cimport FL_MAPS_FREELY, fl_map, fl_seconds, fl_unmap

cdef enum:
    BOUND = 256 << 20
    # Linux allows a process 65,530 mappings, and the allocator needs its share.
    MOST_MAPPINGS = 16384
    PAGE = 4096
    # A mapping that has gone unused for this many seconds makes way for another.
    IDLE = 3

cdef int64_t bounded_size = 0
cdef int count = 0
cdef double swept = 0
# This owns the mappings. A file refers to its own weakly, and a read holds it while it runs.
cdef set kept = set()


@cython.final
cdef class Mapping:
    """The first `size` bytes of a file. It holds no descriptor."""

    def keep(self):
        """Return a weak reference, which lives until `drop` or until the room is needed."""
        kept.add(self)
        return ref(self)

    def drop(self):
        kept.discard(self)

    def __dealloc__(self):
        global bounded_size, count
        if self.pages:
            fl_unmap(self.pages, self.size)
            bounded_size -= in_pages(self.size) * self.bounded
            count -= 1


cdef inline int64_t in_pages(int64_t size) noexcept:
    return (size + PAGE - 1) // PAGE * PAGE


cdef int64_t mappable(int64_t size, bint bounded) except -1:
    """How much of a file of this size may be mapped now."""
    global swept
    cdef Mapping mapping
    if bounded and (size > 4 * <int64_t>BOUND or not FL_MAPS_FREELY):
        return 0
    if (count >= MOST_MAPPINGS or bounded and size > BOUND - bounded_size) and (
            fl_seconds() > swept + 1):
        swept = fl_seconds()
        for mapping in list(kept):
            if mapping.bounded and mapping.used < swept - IDLE:
                kept.discard(mapping)
        mapping = None
    # A small part of a file would seldom hold the row that is wanted.
    if count >= MOST_MAPPINGS or bounded and size > 4 * (BOUND - bounded_size):
        return 0
    return min(size, BOUND - bounded_size) if bounded else size


cdef Mapping mapped(intptr_t handle, int64_t size, bint bounded):
    """Map as much of an open file as is allowed, or return None."""
    global bounded_size, count
    cdef Mapping mapping = Mapping.__new__(Mapping)
    mapping.size, mapping.bounded, mapping.used = mappable(size, bounded), bounded, fl_seconds()
    mapping.pages = <char*>fl_map(handle, mapping.size) if mapping.size else NULL
    if not mapping.pages:
        return None
    bounded_size += in_pages(mapping.size) * bounded
    count += 1
    return mapping
