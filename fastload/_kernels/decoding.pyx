"""The C libraries that come with Pillow, and what the headers of encoded images say."""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

import numpy as np

from fastload._kernels.executor import checkpoint


cdef extern from "c/jpeg.h" nogil:
    bint fl_jpeg_connect(fl_jpeg_library*, const void* addresses)

cdef extern from "c/png_webp.h" nogil:
    ctypedef struct fl_image_header:
        int orientation
        int64_t height, width

    ctypedef struct fl_turn:
        bint transposes

    ctypedef struct fl_png_library:
        pass

    ctypedef struct fl_webp_library:
        pass

    fl_png_library fl_libpng
    fl_webp_library fl_libwebp

    fl_image_header fl_read_image_header(const uint8_t* data, int64_t size)
    fl_turn fl_turn_of(int orientation)
    fl_picture fl_turned(fl_picture, int orientation, int64_t height, int64_t width)
    bint fl_decode_whole(const fl_image_header*, const uint8_t* data, int64_t size, bint as_ids,
                         fl_picture*, fl_scratch*)

MOST_PIXELS = most_pixels()
JPEG_FUNCTIONS = (
    "jpeg_std_error", "jpeg_CreateDecompress", "jpeg_destroy_decompress", "jpeg_mem_src",
    "jpeg_read_header", "jpeg_start_decompress", "jpeg_crop_scanline", "jpeg_skip_scanlines",
    "jpeg_read_scanlines",
)
PNG_FUNCTIONS = (
    "png_create_read_struct", "png_create_info_struct", "png_destroy_read_struct",
    "png_set_read_fn", "png_set_keep_unknown_chunks", "png_read_info", "png_set_expand",
    "png_set_packing", "png_set_strip_alpha", "png_set_interlace_handling", "png_read_update_info",
    "png_get_rowbytes", "png_read_row", "png_read_end", "png_get_error_ptr", "png_get_io_ptr",
)
WEBP_FUNCTIONS = ("WebPDecodeRGBInto",)


cdef int64_t most_pixels() noexcept nogil:
    return 1 << 28


cdef class JpegLibrary:
    """A libjpeg-turbo, given by the addresses of its JPEG_FUNCTIONS."""

    def __cinit__(self, const uint64_t[::1] addresses):
        if addresses.shape[0] != len(JPEG_FUNCTIONS):
            raise ValueError("there must be an address for each of JPEG_FUNCTIONS")
        if not fl_jpeg_connect(&self.library, &addresses[0]):
            raise OSError("this libjpeg has an unknown binary interface")


def connect(const uint64_t[::1] png, const uint64_t[::1] webp):
    """Take the addresses of PNG_FUNCTIONS and WEBP_FUNCTIONS, or zeros for a missing library."""
    if png.nbytes != sizeof(fl_png_library) or webp.nbytes != sizeof(fl_webp_library):
        raise ValueError("there must be an address for each function")
    memcpy(&fl_libpng, &png[0], sizeof(fl_png_library))
    memcpy(&fl_libwebp, &webp[0], sizeof(fl_webp_library))


cdef int raise_if_stopped() except -1 nogil:
    with gil:
        PyErr_CheckSignals()
        checkpoint()
    return 0


cdef class Workspace:
    """The memory that a run over some images keeps from one to the next."""

    def __cinit__(self, int64_t views):
        self.watch.poll = raise_if_stopped
        self.crops = <fl_crop*>calloc(views, sizeof(fl_crop))
        if not self.crops:
            raise MemoryError

    def __dealloc__(self):
        free(self.crops)
        free(self.resampling[0].data)
        free(self.resampling[1].data)
        free(self.decoded.data)
        free(self.augmented.data)


cdef fl_image_header read_header(const uint8_t* data, int64_t size, bint upright,
                                 int64_t* shape) noexcept nogil:
    """`shape` gets the height and width after turning, or zeros for none or too many pixels."""
    cdef fl_image_header header = fl_read_image_header(data, size)
    if not upright:
        header.orientation = 0
    if not 0 < header.height * header.width <= most_pixels():
        shape[0] = shape[1] = 0
    elif fl_turn_of(header.orientation).transposes:
        shape[0], shape[1] = header.width, header.height
    else:
        shape[0], shape[1] = header.height, header.width
    return header


cdef bint decode_whole(const uint8_t* data, int64_t size, bint upright, bint as_ids,
                       fl_picture* picture, int64_t* shape, fl_scratch* scratch) noexcept nogil:
    """Return whether this is a PNG or WebP that the libraries decode. The rest is for Pillow."""
    cdef fl_image_header header = read_header(data, size, upright, shape)
    if not shape[0] or not fl_decode_whole(&header, data, size, as_ids, picture, scratch):
        return False
    picture[0] = fl_turned(picture[0], header.orientation, header.height, header.width)
    return True


def shapes_of(const uint8_t[::1] data, const int64_t[:] offsets, bint upright):
    """The height and width of each JPEG, PNG or WebP. Any other record gets zeros."""
    result = np.zeros((offsets.shape[0] - 1, 2), np.int64)
    cdef int64_t[:, ::1] shapes = result
    cdef int64_t i
    with nogil:
        for i in range(shapes.shape[0]):
            if offsets[i + 1] > offsets[i]:
                read_header(&data[offsets[i]], offsets[i + 1] - offsets[i], upright, &shapes[i, 0])
    return result


def orientation_of(bytes data):
    """The EXIF orientation of a JPEG, PNG or WebP."""
    return fl_read_image_header(data, len(data)).orientation or 1
