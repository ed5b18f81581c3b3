# Choosing each image's crop. The rounding and the distributions are torchvision's.

from libc.math cimport exp, log, rint, sqrt
from libc.stdint cimport int64_t, uint64_t

from fastload._kernels.native cimport fl_multiply_high, mix


cdef extern from "c/resample.h" nogil:
    enum: FL_BILINEAR, FL_BICUBIC, FL_NEAREST

    ctypedef struct fl_axis:
        int64_t start, length, scaled, offset, size, shrink
        int filter

    ctypedef struct fl_crop:
        fl_axis y, x
        bint flip

cdef enum Method:
    AS_IT_IS
    STRETCHED
    CENTER
    COVERING_CENTER
    RANDOM
    RANDOM_RESIZED

cdef struct CropRule:
    Method method
    # `resize` is 0 when none is given.
    int64_t height, width, resize, pad
    double scale[2]
    double ratio[2]
    double log_ratio[2]
    bint flip, upright
    int filter
    # The views of an image are numbered from `first_view`, and each number has its own draws.
    int64_t views, first_view


cdef inline CropRule rule_of(image, size, int64_t first_view):
    """How an `Image` crops, given the `size` of its results."""
    cdef CropRule rule
    methods = {
        None: STRETCHED, "center": CENTER, "random": RANDOM, "random-resized": RANDOM_RESIZED,
    }
    filters = {"bilinear": FL_BILINEAR, "bicubic": FL_BICUBIC, "nearest": FL_NEAREST}
    rule.method = AS_IT_IS if image.size is None else methods[image.crop]
    if rule.method == CENTER and image.resize is None:
        rule.method = COVERING_CENTER
    rule.height, rule.width = size
    rule.resize = image.resize or 0
    rule.pad = image.pad
    for end in range(2):
        rule.scale[end] = image.scale[end]
        rule.ratio[end] = image.ratio[end]
        rule.log_ratio[end] = log(image.ratio[end])
    rule.flip = image.flip
    rule.upright = image.upright
    rule.filter = filters[image.interpolation]
    rule.views = image.views or 1
    rule.first_view = first_view
    return rule


cdef inline uint64_t first_state(uint64_t seed, uint64_t epoch, uint64_t row) noexcept nogil:
    """The constant keeps these draws apart from those of a shuffle with the same seed."""
    return mix(mix(mix(seed ^ 0x696d616765ULL) ^ epoch) ^ row)


cdef inline uint64_t view_state(const CropRule* rule, uint64_t state, int64_t view) noexcept nogil:
    """View 0 has the record's own state, on which the crops of stored batch states rely."""
    view += rule.first_view
    return mix(state ^ mix(view)) if view else state


cdef inline uint64_t draw(uint64_t* state) noexcept nogil:
    state[0] = mix(state[0])
    return state[0]


cdef inline int64_t draw_up_to(uint64_t* state, int64_t greatest) noexcept nogil:
    return fl_multiply_high(draw(state), greatest + 1)


cdef inline double draw_between(uint64_t* state, const double* ends) noexcept nogil:
    return ends[0] + (ends[1] - ends[0]) * (<double>(draw(state) >> 11) / 9007199254740992.0)


cdef inline void scale_shorter_side(fl_crop* crop, int64_t side) noexcept nogil:
    cdef int64_t shorter = min(crop.y.length, crop.x.length)
    crop.y.scaled = side * crop.y.length // shorter
    crop.x.scaled = side * crop.x.length // shorter


cdef inline void scale_to_cover(fl_crop* crop) noexcept nogil:
    crop.y.scaled = max(crop.y.size, crop.x.size * crop.y.length // crop.x.length)
    crop.x.scaled = max(crop.x.size, crop.y.size * crop.x.length // crop.y.length)


cdef inline void take_middle(fl_axis* axis) noexcept nogil:
    """A half rounds to even. If the image is too short, the odd pixel of padding comes last."""
    cdef int64_t spare = axis.scaled - axis.size
    axis.offset = (spare + (spare % 4 == 3)) // 2 if spare >= 0 else -(-spare // 2)


cdef inline bint take_window(fl_axis* axis, int64_t pad, uint64_t* state) noexcept nogil:
    cdef int64_t spare = axis.scaled + 2 * pad - axis.size
    if spare >= 0:
        axis.offset = draw_up_to(state, spare) - pad
    return spare >= 0


cdef inline void take_box(fl_crop* crop, const CropRule* rule, uint64_t* state) noexcept nogil:
    cdef int64_t height = crop.y.length, width = crop.x.length
    cdef double area, aspect, box_height, box_width
    for _ in range(10):
        area = height * width * draw_between(state, rule.scale)
        aspect = exp(draw_between(state, rule.log_ratio))
        box_height, box_width = rint(sqrt(area / aspect)), rint(sqrt(area * aspect))
        if 0 < box_height <= height and 0 < box_width <= width:
            crop.y.length, crop.x.length = <int64_t>box_height, <int64_t>box_width
            crop.y.start = draw_up_to(state, height - crop.y.length)
            crop.x.start = draw_up_to(state, width - crop.x.length)
            return
    aspect = <double>width / height
    if aspect < rule.ratio[0]:
        crop.y.length = max(1, <int64_t>rint(width / rule.ratio[0]))
    elif aspect > rule.ratio[1]:
        crop.x.length = max(1, <int64_t>rint(height * rule.ratio[1]))
    crop.y.start, crop.x.start = (height - crop.y.length) // 2, (width - crop.x.length) // 2


cdef inline fl_axis whole_axis(int64_t length, int64_t size, int filter) noexcept nogil:
    return fl_axis(
        start=0, length=length, scaled=length, offset=0, size=size, shrink=1, filter=filter)


cdef inline bint choose_crop(fl_crop* crop, const CropRule* rule, int64_t height, int64_t width,
                             uint64_t state) noexcept nogil:
    """Return whether an image of this size, which is not empty, can give such a crop."""
    crop.y = whole_axis(height, rule.height, rule.filter)
    crop.x = whole_axis(width, rule.width, rule.filter)
    # This is drawn either way, so that `flip` has no effect on the rest of the crop.
    crop.flip = draw(&state) >> 63 != 0 and rule.flip
    if rule.resize:
        scale_shorter_side(crop, rule.resize)
    if rule.method == AS_IT_IS:
        return height == rule.height and width == rule.width
    if rule.method == RANDOM:
        return take_window(&crop.y, rule.pad, &state) and take_window(&crop.x, rule.pad, &state)
    if rule.method == COVERING_CENTER:
        scale_to_cover(crop)
    if rule.method in (CENTER, COVERING_CENTER):
        take_middle(&crop.y)
        take_middle(&crop.x)
        return True
    if rule.method == RANDOM_RESIZED:
        take_box(crop, rule, &state)
    crop.y.scaled, crop.x.scaled = rule.height, rule.width
    return True


cdef inline bint can_crop(const CropRule* rule, int64_t height, int64_t width) noexcept nogil:
    cdef fl_crop crop
    return height > 0 and width > 0 and choose_crop(&crop, rule, height, width, 0)
