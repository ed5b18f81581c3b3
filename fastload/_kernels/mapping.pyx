"""Mapped files, which serve scattered rows without a system call for each.

By default a process maps as much as its memory holds. Rows past a mapping's end, and files that get
none, are read by position.
"""

from weakref import ref

cimport cython
from libc.stdint cimport int64_t, intptr_t

from fastload._kernels.system cimport (
    FL_MAPS_FREELY, fl_address_space_left, fl_map, fl_seconds, fl_unmap)

cdef enum:
    PAGE = 4096
    # A mapping that has gone unused for this many seconds makes way for another.
    IDLE = 3

cdef object get_limits = None
cdef int64_t bounded_size = 0
cdef int count = 0
cdef double last_eviction = 0
# This owns the mappings. A file refers to its own weakly, and a read holds it while it runs.
cdef set kept = set()


def limit_mappings(limits):
    """From now on, `limits()` gives the most bytes and the most files to map at one time."""
    global get_limits
    get_limits = limits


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
            count -= 1
            if self.bounded:
                bounded_size -= in_pages(self.size)


cdef inline int64_t in_pages(int64_t size) noexcept:
    return (size + PAGE - 1) // PAGE * PAGE


cdef int64_t room_left(bint bounded) except -1:
    """The most bytes that one more mapping may have."""
    cdef int64_t most_bytes, most_files
    most_bytes, most_files = get_limits()
    if count >= most_files:
        return 0
    cdef int64_t address_space = fl_address_space_left()
    if not bounded:
        return address_space
    # Under `ulimit -v`, the program keeps three quarters of the address space that it had free.
    most_bytes = min(most_bytes, address_space // 4 + bounded_size // 4)
    return max(0, most_bytes - bounded_size)


cdef int evict_idle() except -1:
    global last_eviction
    cdef Mapping mapping
    cdef double now = fl_seconds()
    if now > last_eviction + 1:
        last_eviction = now
        for mapping in list(kept):
            if mapping.bounded and mapping.used < now - IDLE:
                kept.discard(mapping)
    return 0


cdef int64_t mappable(int64_t size, bint bounded) except -1:
    """How much of a file of this size may be mapped now."""
    if bounded and not FL_MAPS_FREELY:
        return 0
    cdef int64_t room = room_left(bounded)
    if room < size:
        evict_idle()
        room = room_left(bounded)
    # A small part of a file would seldom hold the row that is wanted.
    return min(size, room) if room >= size // 4 else 0


cdef Mapping mapped(intptr_t handle, int64_t size, bint bounded):
    """Map as much of an open file as is allowed, or return None."""
    global bounded_size, count
    cdef Mapping mapping = Mapping.__new__(Mapping)
    mapping.size = mappable(size, bounded)
    if mapping.size:
        mapping.pages = <char*>fl_map(handle, mapping.size)
    if not mapping.pages:
        return None
    mapping.bounded = bounded
    mapping.used = fl_seconds()
    count += 1
    if bounded:
        bounded_size += in_pages(mapping.size)
    return mapping
