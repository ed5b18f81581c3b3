from libc.stdint cimport int64_t, uint8_t

from fastload._kernels.crops cimport fl_crop


cdef extern from "c/resample.h" nogil:
    ctypedef struct fl_picture:
        const uint8_t* data
        int64_t top, left, row_step, column_step, channel_step

    ctypedef struct fl_scratch:
        uint8_t* data

    uint8_t* fl_reserve(fl_scratch*, int64_t size)

cdef extern from "c/jpeg.h" nogil:
    ctypedef struct fl_jpeg_library:
        int version

    ctypedef struct fl_jpeg_watch:
        int (*poll)() except -1 nogil


cdef class JpegLibrary:
    cdef fl_jpeg_library library


cdef class Workspace:
    cdef fl_scratch resampling[2]
    cdef fl_scratch decoded, augmented
    cdef fl_jpeg_watch watch
    cdef fl_crop* crops


cdef int64_t most_pixels() noexcept nogil
cdef bint decode_whole(const uint8_t* data, int64_t size, bint upright, bint as_ids,
                       fl_picture* picture, int64_t* shape, fl_scratch* scratch) noexcept nogil
