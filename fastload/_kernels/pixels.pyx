"""From encoded images or arrays to cropped, scaled, augmented and normalised images in a batch.

Images here have the axes (row, column, channel), with any strides. A target has the axes (place,
view, row, column, channel, byte of an element). The caller checks every shape and index.
"""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint64_t

from fastload._kernels.crops cimport (
    CropRule,
    can_crop,
    choose_crop,
    first_state,
    fl_crop,
    rule_of,
    view_state,
    whole_axis,
)
from fastload._kernels.decoding cimport (
    JpegLibrary,
    Workspace,
    decode_whole,
    fl_jpeg_library,
    fl_jpeg_watch,
    fl_picture,
    fl_reserve,
    fl_scratch,
    most_pixels,
)
from fastload._kernels.ops cimport Ops, fl_canvas


cdef extern from "c/wide.h" nogil:
    bint fl_resample_can_use_avx2()
    bint fl_resample(const fl_canvas*, const fl_picture*, const fl_crop*, fl_scratch*, bint avx2)
    bint fl_resample_deep(const fl_canvas*, const fl_picture*, const fl_crop*, fl_scratch*)

cdef extern from "c/jpeg.h" nogil:
    enum: FL_JPEG_MESSAGE, FL_JPEG_REFUSED, FL_JPEG_NO_MEMORY

    ctypedef struct fl_turn:
        bint transposes

    ctypedef struct fl_jpeg_outline:
        int64_t height, width, scans
        int orientation
        bint is_ordinary, has_end_marker, has_too_few_bytes, has_gap, has_every_bit

    ctypedef struct fl_jpeg_job:
        const uint8_t* data
        int64_t size
        const fl_jpeg_outline* outline
        fl_jpeg_watch* watch
        int orientation
        fl_crop* crops
        int64_t crop_count
        fl_picture* picture
        fl_scratch* scratch

    fl_turn fl_turn_of(int orientation)
    void fl_outline_jpeg(fl_jpeg_outline*, const uint8_t* data, int64_t size)
    int fl_decode_jpeg(const fl_jpeg_library*, fl_jpeg_job*, char* message) except -2

cdef enum Outcome:
    DONE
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

# An image that is being decoded. The shape is its height and width after it is turned.
cdef struct Decoded:
    fl_picture picture
    int64_t shape[2]
    char message[FL_JPEG_MESSAGE]

# Each scan is a pass over the image. Encoders write about ten, and thousands would take minutes.
cdef int64_t most_scans = 500
cdef bint avx2 = fl_resample_can_use_avx2()

MOST_SCANS = most_scans
USES_AVX2 = avx2
cdef dict OUTCOMES = {
    UNDECODED: "undecoded", UNENDED: "unended", CUT: "cut", GAP: "gap", DAMAGED: "damaged",
    MISFIT: "misfit", TOO_MANY_PIXELS: "pixels", TOO_MANY_SCANS: "scans",
}
cdef bytes EVERY_BYTE = bytes(range(256)) * 3
cdef const char* every_byte = EVERY_BYTE


cdef class Painter:
    """Draws what an `Image` asks for. It never changes, so threads may share it.

    `levels` has, for each channel, the bytes of the element that each grey level becomes. Without
    a `decoder`, JPEGs are only checked.
    """

    cdef CropRule rule
    cdef Ops ops
    cdef JpegLibrary decoder
    cdef fl_canvas blank
    cdef const uint8_t[:, ::1] levels
    cdef const float[:, ::1] factors

    def __cinit__(self, image, size, int64_t first_view, const uint8_t[:, ::1] levels,
                  const float[:, ::1] factors, JpegLibrary decoder):
        self.rule = rule_of(image, size, first_view)
        self.ops = Ops(image.ops)
        self.decoder = decoder
        self.levels, self.factors = levels, factors
        self.blank.channels = levels.shape[0]
        self.blank.item_size = levels.shape[1] // 256
        self.blank.levels = <const char*>&levels[0, 0]
        if factors is not None:
            self.blank.factors = &factors[0, 0]
        self.blank.keeps_bytes = bytes(levels) == EVERY_BYTE[: 256 * levels.shape[0]]

    def fits(self, int64_t height, int64_t width):
        """Whether an image of this size can give the crop."""
        return can_crop(&self.rule, height, width)

    def draw_arrays(self, const uint8_t[:, :, :, :] images, uint8_t[:, :, :, :, :, :] target,
                    const int64_t[:] places, const int64_t[:] keys, uint64_t seed, uint64_t epoch):
        """Draw images[i] at target[places[i]]."""
        cdef fl_canvas canvas = self.canvas_of(target)
        cdef fl_picture picture = self.picture_of(images.shape, images.strides)
        cdef Workspace workspace = Workspace(self.rule.views)
        cdef bint has_memory = True
        cdef int64_t i
        cdef uint64_t state
        with nogil:
            for i in range(images.shape[0]):
                state = first_state(seed, epoch, keys[i])
                self.choose_crops(workspace.crops, images.shape[1], images.shape[2], state)
                picture.data = &images[i, 0, 0, 0]
                canvas.data = <char*>&target[places[i], 0, 0, 0, 0, 0]
                has_memory &= self.draw(canvas, target.strides[1], &picture, state, workspace)
        if not has_memory:
            raise MemoryError

    def draw_deep(self, const uint16_t[:, :, :, :] images, const uint8_t[:, ::1] levels,
                  uint8_t[:, :, :, :, :, :] target, const int64_t[:] places, const int64_t[:] keys,
                  uint64_t seed, uint64_t epoch):
        """As `draw_arrays`, with 65,536 `levels`. The only op that is applied is `Erase`."""
        cdef fl_canvas canvas = self.canvas_of(target)
        cdef fl_picture picture = self.picture_of(images.shape, images.strides)
        cdef Workspace workspace = Workspace(1)
        cdef bint has_memory = True
        cdef int64_t i, view
        cdef uint64_t state
        canvas.levels = <const char*>&levels[0, 0]
        with nogil:
            for i in range(images.shape[0]):
                picture.data = <const uint8_t*>&images[i, 0, 0, 0]
                for view in range(self.rule.views):
                    state = view_state(&self.rule, first_state(seed, epoch, keys[i]), view)
                    choose_crop(
                        workspace.crops, &self.rule, images.shape[1], images.shape[2], state)
                    canvas.data = <char*>&target[places[i], view, 0, 0, 0, 0]
                    has_memory &= fl_resample_deep(
                        &canvas, &picture, workspace.crops, workspace.resampling)
                    self.ops.erase(&canvas, self.rule.height, self.rule.width, state)
        if not has_memory:
            raise MemoryError

    def draw_encoded(self, const uint8_t[::1] data, const int64_t[:] offsets,
                     uint8_t[:, :, :, :, :, :] target, const int64_t[:] places,
                     const int64_t[:] keys, uint64_t seed, uint64_t epoch):
        """Draw data[offsets[i]:offsets[i + 1]] at target[places[i]], if a library decodes it.

        Return (i, outcome, height, width, the decoder's message) for each that was not drawn.
        """
        cdef fl_canvas canvas = self.canvas_of(target)
        cdef Workspace workspace = Workspace(self.rule.views)
        cdef Decoded image
        cdef Outcome outcome
        cdef int64_t i, size
        cdef uint64_t state
        left = []
        with nogil:
            for i in range(places.shape[0]):
                state = first_state(seed, epoch, keys[i])
                size = offsets[i + 1] - offsets[i]
                image.shape[0] = image.shape[1] = image.message[0] = 0
                outcome = UNDECODED
                if size >= 2:
                    outcome = self.decode(&image, &data[offsets[i]], size, state, workspace)
                if outcome == DONE:
                    canvas.data = <char*>&target[places[i], 0, 0, 0, 0, 0]
                    if self.draw(canvas, target.strides[1], &image.picture, state, workspace):
                        continue
                    outcome = NO_MEMORY
                with gil:
                    left.append((i, *explained(outcome, &image)))
        return left

    cdef fl_canvas canvas_of(self, uint8_t[:, :, :, :, :, :] target):
        cdef fl_canvas canvas = self.blank
        canvas.row_step, canvas.column_step = target.strides[2], target.strides[3]
        canvas.channel_step = target.strides[4]
        return canvas

    cdef fl_picture picture_of(self, const Py_ssize_t* shape, const Py_ssize_t* strides) except *:
        if not can_crop(&self.rule, shape[1], shape[2]):
            raise ValueError(f"an image of {shape[1]} x {shape[2]} can't give this crop")
        return fl_picture(data=NULL, top=0, left=0, row_step=strides[1], column_step=strides[2],
                          channel_step=strides[3] if shape[3] == 3 else 0)

    cdef bint choose_crops(self, fl_crop* crops, int64_t height, int64_t width,
                           uint64_t state) noexcept nogil:
        cdef int64_t view
        for view in range(self.rule.views):
            if not choose_crop(
                    crops + view, &self.rule, height, width, view_state(&self.rule, state, view)):
                return False
        return True

    cdef Outcome decode(self, Decoded* image, const uint8_t* data, int64_t size, uint64_t state,
                        Workspace workspace) except STOPPED nogil:
        """Choose the crops, and decode at least what they need."""
        if data[0] == 0xff and data[1] == 0xd8:
            return self.decode_jpeg(image, data, size, state, workspace)
        if not decode_whole(
                data, size, self.rule.upright, False, &image.picture, image.shape,
                &workspace.decoded):
            return UNDECODED
        if not self.choose_crops(workspace.crops, image.shape[0], image.shape[1], state):
            return MISFIT
        return DONE

    cdef Outcome decode_jpeg(self, Decoded* image, const uint8_t* data, int64_t size,
                             uint64_t state, Workspace workspace) except STOPPED nogil:
        cdef fl_jpeg_outline outline
        fl_outline_jpeg(&outline, data, size)
        cdef int orientation = outline.orientation if self.rule.upright else 0
        image.shape[0], image.shape[1] = outline.height, outline.width
        if fl_turn_of(orientation).transposes:
            image.shape[0], image.shape[1] = outline.width, outline.height
        cdef Outcome outcome = judge(&outline)
        if outcome != DONE:
            return outcome
        if self.decoder is None:
            return UNDECODED
        if not self.choose_crops(workspace.crops, image.shape[0], image.shape[1], state):
            return MISFIT
        cdef fl_jpeg_job job = fl_jpeg_job(
            data=data, size=size, outline=&outline, watch=&workspace.watch,
            orientation=orientation, crops=workspace.crops, crop_count=self.rule.views,
            picture=&image.picture, scratch=&workspace.decoded)
        cdef int decoded = fl_decode_jpeg(&self.decoder.library, &job, image.message)
        if decoded == FL_JPEG_REFUSED:
            return DAMAGED
        return NO_MEMORY if decoded == FL_JPEG_NO_MEMORY else DONE

    cdef bint draw(self, fl_canvas canvas, int64_t view_step, const fl_picture* picture,
                   uint64_t record_state, Workspace workspace) noexcept nogil:
        """Draw each of the workspace's crops. Return whether there was enough memory."""
        cdef fl_picture source
        cdef fl_crop* crop
        cdef int64_t view
        cdef uint64_t state
        for view in range(self.rule.views):
            state = view_state(&self.rule, record_state, view)
            source = picture[0]
            crop = workspace.crops + view
            if self.ops.changes_pixels and not self.augment(&source, crop, state, workspace):
                return False
            if not fl_resample(&canvas, &source, crop, workspace.resampling, avx2):
                return False
            self.ops.erase(&canvas, self.rule.height, self.rule.width, state)
            canvas.data += view_step
        return True

    cdef bint augment(self, fl_picture* picture, fl_crop* crop, uint64_t state,
                      Workspace workspace) noexcept nogil:
        """Replace the picture by its crop after the ops, and the crop by one that takes it all."""
        cdef int64_t height = self.rule.height, width = self.rule.width
        cdef int64_t channels = self.blank.channels
        cdef uint8_t* memory = fl_reserve(
            &workspace.augmented, self.ops.memory_for(channels, height, width))
        cdef fl_canvas planes = fl_canvas(
            data=<char*>memory, row_step=width, column_step=1, channel_step=height * width,
            channels=channels, item_size=1, levels=every_byte, factors=NULL, keeps_bytes=True)
        if not memory or not fl_resample(&planes, picture, crop, workspace.resampling, avx2):
            return False
        picture[0] = fl_picture(
            data=self.ops.apply(memory, channels, height, width, state), top=0, left=0,
            row_step=width, column_step=1, channel_step=height * width if channels == 3 else 0)
        crop.y = whole_axis(height, height, self.rule.filter)
        crop.x = whole_axis(width, width, self.rule.filter)
        crop.flip = False
        return True


cdef Outcome judge(const fl_jpeg_outline* outline) noexcept nogil:
    """What keeps a JPEG from being decoded by the library, as far as its markers show."""
    if outline.height * outline.width > most_pixels():
        return TOO_MANY_PIXELS
    if outline.has_too_few_bytes or not (outline.has_end_marker or outline.has_every_bit):
        return CUT
    if outline.scans > most_scans:
        return TOO_MANY_SCANS
    if outline.has_gap:
        return GAP
    if not outline.has_end_marker:
        return UNENDED if outline.is_ordinary else CUT
    if not outline.is_ordinary or outline.height * outline.width == 0:
        return UNDECODED
    return DONE


cdef tuple explained(Outcome outcome, Decoded* image):
    height, width = image.shape[0], image.shape[1]
    if outcome == NO_MEMORY:
        raise MemoryError(f"there is no memory to decode {height:,} x {width:,} pixels")
    return OUTCOMES[outcome], height, width, image.message.decode("ascii", "replace")
