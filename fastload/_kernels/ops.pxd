from libc.stdint cimport int64_t, uint8_t, uint64_t


cdef extern from "c/resample.h" nogil:
    ctypedef struct fl_canvas:
        char* data
        int64_t row_step, column_step, channel_step, channels, item_size
        const char* levels
        const float* factors
        bint keeps_bytes

cdef enum Kind:
    COLOR_JITTER
    GRAYSCALE
    BLUR
    SOLARIZE
    RAND_AUGMENT
    ERASE

cdef struct Op:
    Kind kind
    double probability
    # The op's other arguments in order, with two numbers for a range.
    double numbers[8]


cdef class Ops:
    cdef Op* ops
    cdef int64_t count
    # Whether `apply` has anything to do.
    cdef bint changes_pixels

    cdef int64_t memory_for(self, int64_t channels, int64_t height, int64_t width) noexcept nogil
    cdef const uint8_t* apply(self, uint8_t* memory, int64_t channels, int64_t height,
                              int64_t width, uint64_t state) noexcept nogil
    cdef void erase(self, const fl_canvas* canvas, int64_t height, int64_t width,
                    uint64_t state) noexcept nogil
