cdef void leave() noexcept nogil
cdef void approach() noexcept nogil
