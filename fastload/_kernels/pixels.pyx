"""From JPEGs or uint8 arrays to cropped, scaled and normalised images in a batch.

Images here have the axes (row, column, channel), with any strides. A target has one more axis,
for the bytes of an element. The caller checks every shape and index.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport log
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.stdlib cimport calloc, free

from fastload._kernels cimport crops
from fastload._kernels.crops cimport CropRule, choose_crop, first_state, fl_crop

from fastload._kernels.executor import checkpoint


cdef extern from "c/jpeg.h" nogil:
    enum: FL_JPEG_MESSAGE, FL_JPEG_REFUSED, FL_JPEG_NO_MEMORY

    ctypedef struct fl_picture:
        const uint8_t* data
        int64_t top, left, row_step, column_step, channel_step

    ctypedef struct fl_canvas:
        char* data
        int64_t row_step, column_step, channel_step, channels, item_size
        const char* levels
        const float* factors
        bint keeps_bytes

    ctypedef struct fl_scratch:
        uint8_t* data

    ctypedef struct fl_jpeg_library:
        int version

    ctypedef struct fl_jpeg_outline:
        int64_t height, width, scans
        bint is_ordinary, has_end_marker, has_too_few_bytes, has_gap, has_every_bit

    ctypedef struct fl_jpeg_watch:
        int (*poll)() except -1 nogil

    bint fl_resample_can_use_avx2()
    bint fl_resample(const fl_canvas*, const fl_picture*, const fl_crop*, fl_scratch*, bint avx2)
    bint fl_jpeg_connect(fl_jpeg_library*, const void* addresses)
    void fl_outline_jpeg(fl_jpeg_outline*, const uint8_t* data, int64_t size)
    int fl_decode_jpeg(const fl_jpeg_library*, const uint8_t* data, int64_t size,
                       const fl_jpeg_outline*, fl_crop*, fl_picture*, fl_scratch*, fl_jpeg_watch*,
                       char* message) except -2

cdef enum Outcome:
    DRAWN
    STOPPED
    NO_MEMORY
    UNDECODED
    UNENDED
    CUT
    GAP
    DAMAGED
    MISFIT
    TOO_MANY_PIXELS
    TOO_MANY_SCANS

cdef struct Verdict:
    Outcome outcome
    int64_t height, width
    char message[FL_JPEG_MESSAGE]

cdef int64_t most_pixels = 1 << 28
# Each scan is a pass over the image. Encoders write about ten, and thousands would take minutes.
cdef int64_t most_scans = 500
cdef bint avx2 = fl_resample_can_use_avx2()

MOST_PIXELS = most_pixels
MOST_SCANS = most_scans
USES_AVX2 = avx2
FUNCTIONS = (
    "jpeg_std_error", "jpeg_CreateDecompress", "jpeg_destroy_decompress", "jpeg_mem_src",
    "jpeg_read_header", "jpeg_start_decompress", "jpeg_crop_scanline", "jpeg_skip_scanlines",
    "jpeg_read_scanlines",
)
cdef dict METHODS = {
    None: crops.STRETCHED, "center": crops.CENTER, "random": crops.RANDOM,
    "random-resized": crops.RANDOM_RESIZED,
}
cdef dict OUTCOMES = {
    UNDECODED: "undecoded", UNENDED: "unended", CUT: "cut", GAP: "gap", DAMAGED: "damaged",
    MISFIT: "misfit", TOO_MANY_PIXELS: "pixels", TOO_MANY_SCANS: "scans",
}


cdef class JpegLibrary:
    """A libjpeg-turbo, given by the addresses of its FUNCTIONS."""

    cdef fl_jpeg_library library

    def __cinit__(self, const uint64_t[::1] addresses):
        if addresses.shape[0] != len(FUNCTIONS):
            raise ValueError("there must be an address for each of FUNCTIONS")
        if not fl_jpeg_connect(&self.library, &addresses[0]):
            raise OSError("this libjpeg has an unknown binary interface")


cdef class Painter:
    """Draws what an `Image` asks for. It never changes, so threads may share it.

    `levels` has, for each channel, the bytes of the element that each grey level becomes.
    """

    cdef CropRule rule
    cdef fl_canvas blank
    cdef const uint8_t[:, ::1] levels
    cdef const float[:, ::1] factors

    def __cinit__(self, image, size, const uint8_t[:, ::1] levels, const float[:, ::1] factors):
        self.rule.method = crops.AS_IT_IS if image.size is None else METHODS[image.crop]
        self.rule.height, self.rule.width = size
        self.rule.resize = image.resize or 0
        self.rule.pad = image.pad
        self.rule.flip = image.flip
        for end in range(2):
            self.rule.scale[end], self.rule.ratio[end] = image.scale[end], image.ratio[end]
            self.rule.log_ratio[end] = log(image.ratio[end])
        self.levels, self.factors = levels, factors
        self.blank.channels, self.blank.item_size = levels.shape[0], levels.shape[1] // 256
        self.blank.levels = <const char*>&levels[0, 0]
        if factors is not None:
            self.blank.factors = &factors[0, 0]
        self.blank.keeps_bytes = bytes(levels) == bytes(range(256)) * levels.shape[0]

    def fits(self, int64_t height, int64_t width):
        """Whether an image of this size can give the crop."""
        cdef fl_crop crop
        return height > 0 and width > 0 and choose_crop(&crop, &self.rule, height, width, 0)

    cdef fl_canvas canvas_of(self, uint8_t[:, :, :, :, :] target):
        cdef fl_canvas canvas = self.blank
        canvas.row_step, canvas.column_step = target.strides[1], target.strides[2]
        canvas.channel_step = target.strides[3]
        return canvas

    def draw_arrays(self, const uint8_t[:, :, :, :] images, uint8_t[:, :, :, :, :] target,
                    const int64_t[:] places, const int64_t[:] keys, uint64_t seed, uint64_t epoch):
        """Draw images[i] at target[places[i]]."""
        cdef int64_t i, height = images.shape[1], width = images.shape[2]
        cdef fl_canvas canvas = self.canvas_of(target)
        cdef fl_picture picture = fl_picture(
            data=NULL, top=0, left=0, row_step=images.strides[1], column_step=images.strides[2],
            channel_step=images.strides[3] if images.shape[3] == 3 else 0)
        cdef fl_crop crop
        cdef bint has_memory = True
        if not self.fits(height, width):
            raise ValueError(f"an image of {height} x {width} can't give this crop")
        cdef Workspace workspace = Workspace(0)
        with nogil:
            for i in range(images.shape[0]):
                choose_crop(&crop, &self.rule, height, width, first_state(seed, epoch, keys[i]))
                picture.data = &images[i, 0, 0, 0]
                canvas.data = <char*>&target[places[i], 0, 0, 0, 0]
                has_memory &= fl_resample(&canvas, &picture, &crop, workspace.scratch, avx2)
        if not has_memory:
            raise MemoryError

    def draw_jpegs(self, JpegLibrary decoder, const uint8_t[::1] data, const int64_t[:] offsets,
                   uint8_t[:, :, :, :, :] target, const int64_t[:] places, const int64_t[:] keys,
                   uint64_t seed, uint64_t epoch):
        """Draw data[offsets[i]:offsets[i + 1]] at target[places[i]], if it is an ordinary JPEG.

        Return (i, outcome, height, width, the decoder's message) for each that was not drawn.
        Without a decoder, JPEGs are only checked.
        """
        cdef int64_t i, size, count = places.shape[0]
        cdef const fl_jpeg_library* library = NULL if decoder is None else &decoder.library
        cdef fl_canvas canvas = self.canvas_of(target)
        cdef Workspace workspace = Workspace(count)
        cdef Verdict* verdict
        with nogil:
            for i in range(count):
                verdict = &workspace.verdicts[i]
                size = offsets[i + 1] - offsets[i]
                if size < 2 or data[offsets[i]] != 0xff or data[offsets[i] + 1] != 0xd8:
                    verdict.outcome = UNDECODED
                    continue
                canvas.data = <char*>&target[places[i], 0, 0, 0, 0]
                verdict.outcome = draw_jpeg(
                    library, &data[offsets[i]], size, &self.rule, first_state(seed, epoch, keys[i]),
                    &canvas, workspace.scratch, &workspace.watch, verdict)
        left = []
        for i in range(count):
            verdict = &workspace.verdicts[i]
            if verdict.outcome == NO_MEMORY:
                raise MemoryError(
                    f"there is no memory to decode {verdict.height:,} x {verdict.width:,} pixels")
            if verdict.outcome != DRAWN:
                message = verdict.message.decode("ascii", "replace")
                left.append((i, OUTCOMES[verdict.outcome], verdict.height, verdict.width, message))
        return left


cdef int raise_if_stopped() except -1 nogil:
    with gil:
        PyErr_CheckSignals()
        checkpoint()
    return 0


cdef class Workspace:
    """The memory of one run: two pieces for resampling, one for decoding, and the verdicts."""

    cdef fl_scratch scratch[3]
    cdef fl_jpeg_watch watch
    cdef Verdict* verdicts

    def __cinit__(self, int64_t verdicts):
        self.watch.poll = raise_if_stopped
        self.verdicts = <Verdict*>calloc(verdicts + 1, sizeof(Verdict))
        if not self.verdicts:
            raise MemoryError

    def __dealloc__(self):
        free(self.verdicts)
        for i in range(3):
            free(self.scratch[i].data)


cdef Outcome draw_jpeg(const fl_jpeg_library* library, const uint8_t* data, int64_t size,
                       const CropRule* rule, uint64_t state, const fl_canvas* canvas,
                       fl_scratch* scratch, fl_jpeg_watch* watch,
                       Verdict* verdict) except STOPPED nogil:
    cdef fl_jpeg_outline outline
    cdef fl_picture picture
    cdef fl_crop crop
    fl_outline_jpeg(&outline, data, size)
    verdict.height, verdict.width = outline.height, outline.width
    if outline.height * outline.width > most_pixels:
        return TOO_MANY_PIXELS
    if outline.has_too_few_bytes or not (outline.has_end_marker or outline.has_every_bit):
        return CUT
    if outline.scans > most_scans:
        return TOO_MANY_SCANS
    if outline.has_gap:
        return GAP
    if not outline.has_end_marker:
        return UNENDED if outline.is_ordinary else CUT
    if library == NULL or not outline.is_ordinary or outline.height * outline.width == 0:
        return UNDECODED
    if not choose_crop(&crop, rule, outline.height, outline.width, state):
        return MISFIT
    cdef int decoded = fl_decode_jpeg(
        library, data, size, &outline, &crop, &picture, scratch + 2, watch, verdict.message)
    if decoded == FL_JPEG_REFUSED:
        return DAMAGED
    if decoded == FL_JPEG_NO_MEMORY or not fl_resample(canvas, &picture, &crop, scratch, avx2):
        return NO_MEMORY
    return DRAWN
