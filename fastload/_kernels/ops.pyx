"""The random choices of `fastload.ops`, whose distributions are torchvision's.

c/ops.h has the loops over pixels. The ops have checked their own arguments.
"""

from libc.math cimport exp, log, rint, sqrt, trunc
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from fastload._kernels.crops cimport draw, draw_between, draw_up_to
from fastload._kernels.native cimport mix


cdef extern from "c/ops.h" nogil:
    enum: FL_MOST_SIGMA

    ctypedef struct fl_planes:
        uint8_t* pixels
        int64_t height, width

    ctypedef enum fl_change:
        FL_BRIGHTNESS, FL_CONTRAST, FL_SATURATION, FL_SHARPNESS, FL_HUE, FL_BLUR, FL_POSTERIZE
        FL_SOLARIZE, FL_AUTOCONTRAST, FL_EQUALIZE, FL_SHEAR_X, FL_SHEAR_Y, FL_TRANSLATE_X
        FL_TRANSLATE_Y, FL_ROTATE

    int64_t fl_planes_size(int64_t channels, int64_t height, int64_t width)
    fl_planes fl_planes_in(uint8_t* memory, int64_t channels, int64_t height, int64_t width)
    bint fl_ops_can_use_avx2()
    void fl_apply_change(fl_planes*, fl_change, double amount, bint avx2)

cdef bint avx2 = fl_ops_can_use_avx2()
cdef dict KINDS = {
    "ColorJitter": COLOR_JITTER, "Grayscale": GRAYSCALE, "Blur": BLUR, "Solarize": SOLARIZE,
    "RandAugment": RAND_AUGMENT, "Erase": ERASE,
}

MOST_SIGMA = FL_MOST_SIGMA


cdef class Ops:
    """The ops of an `Image`. It never changes, so threads may share it.

    A `state` is the one from which the image's crop was chosen.
    """

    def __cinit__(self, ops):
        cdef int64_t i, k
        self.count = len(ops)
        self.ops = <Op*>calloc(self.count + 1, sizeof(Op))
        if not self.ops:
            raise MemoryError
        for i in range(self.count):
            kind, probability, numbers = ops[i]._for_kernel()
            self.ops[i].kind = KINDS[kind]
            self.ops[i].probability = probability
            for k in range(min(len(numbers), 8)):
                self.ops[i].numbers[k] = numbers[k]
            self.changes_pixels |= self.ops[i].kind != ERASE

    def __dealloc__(self):
        free(self.ops)

    cdef int64_t memory_for(self, int64_t channels, int64_t height, int64_t width) noexcept nogil:
        return fl_planes_size(channels, height, width)

    cdef const uint8_t* apply(self, uint8_t* memory, int64_t channels, int64_t height,
                              int64_t width, uint64_t state) noexcept nogil:
        """Apply all but Erase to the planes that `memory` starts with, and return the new ones."""
        cdef fl_planes image = fl_planes_in(memory, channels, height, width)
        cdef const Op* op
        cdef uint64_t own
        cdef int64_t i
        for i in range(self.count):
            op, own = &self.ops[i], state_of_op(state, i)
            if not happens(op.probability, &own):
                continue
            if op.kind == COLOR_JITTER:
                jitter(&image, op.numbers, &own)
            elif op.kind == GRAYSCALE:
                change(&image, FL_SATURATION, 0)
            elif op.kind == BLUR:
                change(&image, FL_BLUR, draw_between(&own, op.numbers))
            elif op.kind == SOLARIZE:
                change(&image, FL_SOLARIZE, op.numbers[0])
            elif op.kind == RAND_AUGMENT:
                for _ in range(<int64_t>op.numbers[0]):
                    change_at_random(&image, op.numbers[1], &own)
        return image.pixels

    cdef void erase(self, const fl_canvas* canvas, int64_t height, int64_t width,
                    uint64_t state) noexcept nogil:
        """Apply each Erase to a finished image."""
        cdef const Op* op
        cdef uint64_t own
        cdef int64_t i
        for i in range(self.count):
            op, own = &self.ops[i], state_of_op(state, i)
            if op.kind == ERASE and happens(op.probability, &own):
                erase_box(canvas, height, width, op.numbers, op.numbers + 2, &own)


cdef inline uint64_t state_of_op(uint64_t state, uint64_t position) noexcept nogil:
    """Each op draws from a stream of its own, so it has no effect on the crop or on other ops."""
    return mix(mix(state ^ 0x6f7073ULL) ^ position)


cdef inline bint happens(double probability, uint64_t* state) noexcept nogil:
    return <double>(draw(state) >> 11) < probability * 9007199254740992.0


cdef inline void change(fl_planes* image, fl_change kind, double amount) noexcept nogil:
    fl_apply_change(image, kind, amount, avx2)


cdef void jitter(fl_planes* image, const double* ranges, uint64_t* state) noexcept nogil:
    cdef fl_change[4] changes = [FL_BRIGHTNESS, FL_CONTRAST, FL_SATURATION, FL_HUE]
    cdef int64_t[4] waiting = [0, 1, 2, 3]
    cdef int64_t last, place, chosen
    cdef double amount
    for last in range(3, -1, -1):
        place = draw_up_to(state, last)
        chosen = waiting[place]
        waiting[place] = waiting[last]
        amount = draw_between(state, ranges + 2 * chosen)
        if amount != (0 if changes[chosen] == FL_HUE else 1):
            change(image, changes[chosen], amount)


cdef void change_at_random(fl_planes* image, double magnitude, uint64_t* state) noexcept nogil:
    """One of RandAugment's fourteen changes, the last of which does nothing."""
    cdef int64_t choice = draw_up_to(state, 13)
    cdef double strength = magnitude / 30
    cdef double either_way = strength if happens(0.5, state) else -strength
    if choice == 0:
        change(image, FL_SHEAR_X, 0.3 * either_way)
    elif choice == 1:
        change(image, FL_SHEAR_Y, 0.3 * either_way)
    elif choice == 2:
        change(image, FL_TRANSLATE_X, trunc(150.0 / 331 * image.width * either_way))
    elif choice == 3:
        change(image, FL_TRANSLATE_Y, trunc(150.0 / 331 * image.height * either_way))
    elif choice == 4:
        change(image, FL_ROTATE, 30 * either_way)
    elif choice == 5:
        change(image, FL_BRIGHTNESS, 1 + 0.9 * either_way)
    elif choice == 6:
        change(image, FL_SATURATION, 1 + 0.9 * either_way)
    elif choice == 7:
        change(image, FL_CONTRAST, 1 + 0.9 * either_way)
    elif choice == 8:
        change(image, FL_SHARPNESS, 1 + 0.9 * either_way)
    elif choice == 9:
        change(image, FL_POSTERIZE, rint(8 - 4 * strength))
    elif choice == 10:
        change(image, FL_SOLARIZE, 255 - 8.5 * magnitude)
    elif choice == 11:
        change(image, FL_AUTOCONTRAST, 0)
    elif choice == 12:
        change(image, FL_EQUALIZE, 0)


cdef void erase_box(const fl_canvas* canvas, int64_t height, int64_t width, const double* scale,
                    const double* ratio, uint64_t* state) noexcept nogil:
    """If none of ten boxes is smaller than the image both ways, nothing is erased."""
    cdef double[2] log_ratio = [log(ratio[0]), log(ratio[1])]
    cdef double area, aspect, rows, columns
    cdef int64_t top, left
    for _ in range(10):
        area = height * width * draw_between(state, scale)
        aspect = exp(draw_between(state, log_ratio))
        rows, columns = rint(sqrt(area * aspect)), rint(sqrt(area / aspect))
        if rows < height and columns < width:
            top = draw_up_to(state, height - <int64_t>rows)
            left = draw_up_to(state, width - <int64_t>columns)
            clear(canvas, top, left, <int64_t>rows, <int64_t>columns)
            return


cdef void clear(const fl_canvas* canvas, int64_t top, int64_t left, int64_t rows,
                int64_t columns) noexcept nogil:
    """Zero has no bits set in any type of number."""
    cdef int64_t y, x, c, size = canvas.item_size
    cdef char* row
    for y in range(top, top + rows):
        row = canvas.data + y * canvas.row_step + left * canvas.column_step
        if canvas.channel_step == size and canvas.column_step == canvas.channels * size:
            memset(row, 0, columns * canvas.column_step)
            continue
        for c in range(canvas.channels):
            if canvas.column_step == size:
                memset(row + c * canvas.channel_step, 0, columns * size)
                continue
            for x in range(columns):
                memset(row + c * canvas.channel_step + x * canvas.column_step, 0, size)
