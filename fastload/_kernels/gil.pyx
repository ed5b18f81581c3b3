"""Passing the GIL between our threads without putting one to sleep.

A thread that finds the GIL taken sleeps, and waking it takes longer than the Python between two
kernels does. So the `with nogil` blocks that every batch or small file passes through start with
`leave()` and end with `approach()`. This is only a hint: the GIL itself still does the locking.
"""

from fastload._kernels.system cimport fl_seconds

# A thread that has had the GIL for this many seconds is taken to be busy with other work.
cdef double BRIEF = 200e-6

# When one of our threads last went for the GIL, or 0 once it has let go.
cdef volatile double taken = 0


cdef void leave() noexcept nogil:
    global taken
    taken = 0


cdef void approach() noexcept nogil:
    """Spin while another thread has only just taken the GIL, but never for longer than BRIEF."""
    global taken
    cdef double now = fl_seconds()
    cdef double latest = now + BRIEF
    while now < min(taken + BRIEF, latest):
        now = fl_seconds()
    taken = now
