cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, intptr_t

from fastload._kernels.locate cimport Numbers
from fastload._kernels.route cimport Mover

cdef enum Outcome:
    DONE, READ_FAILED, OUT_OF_BOUNDS, CHANGED, UNGUARDED

cdef struct Run:
    int64_t start    # the first byte that the route needs
    int64_t size     # the bytes from there to the last that it needs
    int64_t records
    int64_t row      # where the first record goes
    int64_t entries  # the gather's entries up to and including this run

# Consecutive entries that lie in one origin, and the ways to reach it.
cdef struct Visit:
    int64_t first, stop
    int64_t base, size    # of the origin in its file
    PyObject* inode       # NULL for memory
    const char* memory    # the origin's first byte, in memory or in a mapping; or NULL
    int64_t in_memory     # how many of its bytes are there
    intptr_t handle       # -1 while the file isn't open
    bint borrowed         # the handle is the one that gathers share
    bint changed          # the file's stamps have changed


@cython.final
cdef class Gather:
    cdef Mover mover
    cdef Numbers shards, positions, counts, rows
    cdef int64_t entries, status
    cdef bint scans  # it reads long runs in order
    cdef bint picks  # the entries are single small records, which move many at a time
    cdef Outcome outcome
    cdef bint maps   # some visit reads a mapping
    cdef object origins
    cdef list lent   # keeps alive what the visits point at
    cdef Visit* visits
    cdef Visit* visit
    cdef Py_ssize_t visit_count
    cdef char* buffer
    cdef int64_t capacity
    cdef Run run     # the last one that was moved

    cdef int plan(self, bint may_map) except -1
    cdef int borrow(self, Visit* visit, object origin, bint may_map) except -1
    cdef inline int64_t position(self, int64_t i) noexcept nogil
    cdef inline bint advance(self, Run* run) noexcept nogil
    cdef inline bint fits(self, Run* run) noexcept nogil
    cdef bint open(self) noexcept nogil
    cdef void close(self) noexcept nogil
    cdef bint read(self, char* into, int64_t size, int64_t start) noexcept nogil
    cdef bint make_room(self, int64_t size) noexcept nogil
    cdef bint fill(self, int64_t size, int64_t start) noexcept nogil
    cdef inline void skip(self, Run* run, int64_t records) noexcept nogil
    cdef void scatter(self, Run* run) noexcept nogil
    cdef bint scan(self, Run run) noexcept nogil
    cdef inline void prefetch(self, Run* run) noexcept nogil
    cdef void pick(self, const char* span, int64_t at, int64_t first, int64_t stop) noexcept nogil
    cdef bint all_fit(self) noexcept nogil
    cdef Outcome from_memory(self) noexcept nogil
    cdef Outcome from_file(self, Run* run) noexcept nogil
    cdef bint is_cold(self) noexcept nogil
    cdef void advise(self) noexcept nogil
    cdef Outcome execute(self) noexcept nogil
    cdef list finish(self)


cdef list run_all(list jobs)
