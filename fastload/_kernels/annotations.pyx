"""Masks and boxes, given the crops of their images.

Each image's crop is chosen again from its shape and its random key. A target has the axes (place,
view, row, column, byte of an element). The caller checks every shape and index.
"""

from libc.stdint cimport int64_t, uint8_t, uint64_t

from fastload._kernels.crops cimport (
    FL_NEAREST,
    CropRule,
    can_crop,
    choose_crop,
    first_state,
    fl_axis,
    fl_crop,
    rule_of,
    view_state,
)
from fastload._kernels.decoding cimport Workspace, decode_whole, fl_picture, fl_scratch
from fastload._kernels.ops cimport fl_canvas


cdef extern from "c/wide.h" nogil:
    ctypedef struct fl_span:
        int64_t first, stop

    fl_span fl_visible(const fl_axis*)
    bint fl_pick_ids(const fl_canvas*, const fl_picture*, const fl_crop*, const char* fill,
                     fl_scratch*)


cdef class Follower:
    """Repeats the crops of an `Image`. It never changes, so threads may share it."""

    cdef CropRule rule

    def __cinit__(self, image, size, int64_t first_view):
        self.rule = rule_of(image, size, first_view)
        self.rule.filter = FL_NEAREST

    def misfits(self, const int64_t[:, :] shapes):
        """Each i for which an image of shapes[i] can't give the crop."""
        return [
            i for i in range(shapes.shape[0])
            if not can_crop(&self.rule, shapes[i, 0], shapes[i, 1])
        ]

    def draw_arrays(self, const uint8_t[:, :, :, :] masks, const uint8_t[::1] levels,
                    const uint8_t[::1] fill, uint8_t[:, :, :, :, :] target,
                    const int64_t[:] places, const int64_t[:] keys, uint64_t seed, uint64_t epoch):
        """Draw masks[i] at target[places[i]]. Its last axis has the bytes of an id.

        An id of one byte may have `levels`, the bytes of the element that each one becomes.
        """
        cdef fl_canvas canvas = canvas_of(target, levels)
        cdef fl_picture picture = fl_picture(
            data=NULL, top=0, left=0, row_step=masks.strides[1], column_step=masks.strides[2],
            channel_step=0)
        cdef int64_t[2] shape = [masks.shape[1], masks.shape[2]]
        cdef Workspace workspace = Workspace(1)
        cdef int64_t i
        if not can_crop(&self.rule, shape[0], shape[1]):
            raise ValueError(f"a mask of {shape[0]} x {shape[1]} can't give this crop")
        with nogil:
            for i in range(masks.shape[0]):
                picture.data = &masks[i, 0, 0, 0]
                canvas.data = <char*>&target[places[i], 0, 0, 0, 0]
                self.draw(canvas, target.strides[1], &picture, shape, &fill[0],
                          first_state(seed, epoch, keys[i]), workspace.resampling)

    def draw_encoded(self, const uint8_t[::1] data, const int64_t[:] offsets,
                     const int64_t[:, :] shapes, const uint8_t[::1] levels,
                     const uint8_t[::1] fill, uint8_t[:, :, :, :, :] target,
                     const int64_t[:] places, const int64_t[:] keys, uint64_t seed, uint64_t epoch):
        """Draw each PNG of 8-bit ids that has its image's shape. Return the i of all others."""
        cdef fl_canvas canvas = canvas_of(target, levels)
        cdef Workspace workspace = Workspace(1)
        cdef fl_picture picture
        cdef int64_t[2] shape
        cdef int64_t i, size
        left = []
        with nogil:
            for i in range(places.shape[0]):
                size = offsets[i + 1] - offsets[i]
                if (size and can_crop(&self.rule, shapes[i, 0], shapes[i, 1])
                        and decode_whole(&data[offsets[i]], size, self.rule.upright, True,
                                         &picture, shape, &workspace.decoded)
                        and shape[0] == shapes[i, 0] and shape[1] == shapes[i, 1]):
                    canvas.data = <char*>&target[places[i], 0, 0, 0, 0]
                    self.draw(canvas, target.strides[1], &picture, shape, &fill[0],
                              first_state(seed, epoch, keys[i]), workspace.resampling)
                else:
                    with gil:
                        left.append(i)
        return left

    def move_boxes(self, const double[:, ::1] boxes, const int64_t[:] offsets,
                   const int64_t[:, :] shapes, float[:, ::1] moved, const int64_t[:] keys,
                   uint64_t seed, uint64_t epoch):
        """Fill `moved` with the xyxy boxes[offsets[i]:offsets[i + 1]] in each view of each image.

        Those of an image that can't give the crop are left as they are in `moved`.
        """
        cdef fl_crop crop
        cdef int64_t i, view, k, at
        cdef uint64_t state
        cdef double left, right
        with nogil:
            for i in range(shapes.shape[0]):
                if not can_crop(&self.rule, shapes[i, 0], shapes[i, 1]):
                    continue
                at = offsets[i] * self.rule.views
                for view in range(self.rule.views):
                    state = view_state(&self.rule, first_state(seed, epoch, keys[i]), view)
                    choose_crop(&crop, &self.rule, shapes[i, 0], shapes[i, 1], state)
                    for k in range(offsets[i], offsets[i + 1]):
                        left, right = move(&crop.x, boxes[k, 0]), move(&crop.x, boxes[k, 2])
                        if crop.flip:
                            left, right = crop.x.size - right, crop.x.size - left
                        moved[at, 0], moved[at, 2] = <float>left, <float>right
                        moved[at, 1] = <float>move(&crop.y, boxes[k, 1])
                        moved[at, 3] = <float>move(&crop.y, boxes[k, 3])
                        at += 1

    cdef int draw(self, fl_canvas canvas, int64_t view_step, const fl_picture* picture,
                  const int64_t* shape, const uint8_t* fill, uint64_t state,
                  fl_scratch* scratch) except -1 nogil:
        cdef fl_crop crop
        cdef int64_t view
        for view in range(self.rule.views):
            choose_crop(&crop, &self.rule, shape[0], shape[1], view_state(&self.rule, state, view))
            if not fl_pick_ids(&canvas, picture, &crop, <const char*>fill, scratch):
                raise MemoryError
            canvas.data += view_step
        return 0


cdef fl_canvas canvas_of(uint8_t[:, :, :, :, :] target, const uint8_t[::1] levels):
    cdef fl_canvas canvas = fl_canvas(
        data=NULL, row_step=target.strides[2], column_step=target.strides[3], channel_step=0,
        channels=1, item_size=target.shape[4], levels=NULL, factors=NULL, keeps_bytes=False)
    if levels is not None:
        canvas.levels = <const char*>&levels[0]
    return canvas


cdef double move(const fl_axis* axis, double position) noexcept nogil:
    """Where a coordinate is in the result. It stays on the part that shows the image."""
    cdef fl_span visible = fl_visible(axis)
    position = (position - axis.start) * axis.scaled / axis.length - axis.offset
    if position < visible.first:
        return visible.first
    return visible.stop if position > visible.stop else position
