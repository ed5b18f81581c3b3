"""What happens to each field between a record and its array: swap, check, convert, place."""

cimport cython
from cpython.buffer cimport (
    PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer)
from libc.stdint cimport INT64_MAX, int64_t
from libc.stdlib cimport calloc, free

cdef extern from "c/move.h" nogil:
    enum:
        FL_BLOCK, FL_MOST_AXES, FL_U64, FL_F16, FL_OTHER, FL_DIVIDE, FL_AFFINE32, FL_AFFINE64
    bint fl_choose_conversion()
    bint fl_only_copies(const fl_recipe* recipe)
    void fl_split_inverse(fl_recipe* recipe)
    void fl_copy(char* target, const char* source, int64_t size)
    void fl_pick(char* target, int64_t stride, const char* source, fl_picks picks, int64_t size)
    void fl_finish_streaming()
    void fl_move_run(fl_move* move, char* target, const char* source, int64_t n, int64_t index)
    void fl_move_records(fl_move* move, char* target, const char* source, const fl_axis* shape,
                         int rank, int64_t records, int64_t index)

USES_AVX2 = fl_choose_conversion()
BLOCK = FL_BLOCK
TYPES = ("b1", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8")
cdef dict CODES = {(name[0], int(name[1])): code for code, name in enumerate(TYPES)}

# Stores go past the cache into a used target this large. A fresh one is better off without: the
# system has just zeroed each page, which left it in the cache.
cdef int64_t STREAM_FROM = 16 << 20
# Scattering a read costs the system more for each piece than copying this many bytes again.
cdef int64_t SMALLEST_BULK = 1536
# Up to this size, a call for each record would take longer than the copy.
cdef int64_t SMALL_FIELD = 128


cdef int put_number(fl_number* result, value, int code) except -1:
    if code >= FL_F16:
        result.f = value
    elif code == FL_U64:
        result.u = value
    else:
        result.i = value
    return 0


cdef int64_t end_of(Leg* leg) noexcept:
    cdef int64_t end = leg.offset + leg.recipe.stored_size
    cdef int k
    for k in range(1, leg.rank):
        end += (leg.axes[k].length - 1) * leg.axes[k].source
    return end


cdef bint overlap(Leg* one, Leg* other) noexcept:
    return one.offset < end_of(other) and other.offset < end_of(one)


cdef class Recipe:
    """How to turn one stored element into a wanted one. `_engine/recipes.py` works them out."""

    def __init__(self, stored, wanted, int swap=0):
        self.c.stored = CODES.get((stored.kind, stored.itemsize), FL_OTHER)
        self.c.wanted = CODES.get((wanted.kind, wanted.itemsize), FL_OTHER)
        self.c.stored_size, self.c.wanted_size = stored.itemsize, wanted.itemsize
        self.c.swap = swap

    def require(self, low, high, bint whole):
        self.c.checked, self.c.whole = True, whole
        put_number(&self.c.low, low, self.c.stored)
        put_number(&self.c.high, high, self.c.stored)

    def divide(self, double divisor):
        self.c.scaling, self.c.divisor = FL_DIVIDE, divisor
        fl_split_inverse(&self.c)

    def scale_and_shift(self, scale, shift, int64_t period, int64_t repeat):
        self.c.scaling = FL_AFFINE32 if scale.itemsize == 4 else FL_AFFINE64
        self.scale, self.shift = scale.tobytes(), shift.tobytes()
        self.c.scale, self.c.shift = self.scale, self.shift
        self.c.period, self.c.repeat = period, repeat


@cython.final
@cython.no_gc  # As for Origin.
cdef class Route:
    """Parts of records `stride` bytes apart, each bound to the array that it fills."""

    def __cinit__(self, parts, targets, int64_t stride, bint used=False):
        cdef int64_t end = 0
        cdef Leg* leg
        cdef int k
        self.used = used
        self.recipes = tuple([part.recipe for part in parts])
        self.legs = <Leg*>calloc(len(parts) + 1, sizeof(Leg))
        if not self.legs:
            raise MemoryError
        self.stride, self.rows, self.first = stride, INT64_MAX, INT64_MAX if parts else 0
        for part, target in zip(parts, targets, strict=True):
            leg = &self.legs[self.count]
            self.count += 1
            self.bind(leg, part, target)
            self.first, end = min(self.first, leg.offset), max(end, end_of(leg))
        self.extent = end - self.first
        leg = self.legs
        self.direct = self.count == 1 and 0 < leg.copies == stride == leg.axes[0].target
        self.small, self.bulk = True, -1
        for k in range(self.count):
            self.small &= 0 < self.legs[k].copies <= SMALL_FIELD
        for k in range(self.count if self.extent <= stride else 0):
            if self.legs[k].copies >= SMALLEST_BULK and 2 * self.legs[k].copies > stride:
                self.bulk = k
        for k in range(self.count):
            if self.bulk >= 0 and k != self.bulk and overlap(&self.legs[k], &self.legs[self.bulk]):
                self.bulk = -1

    cdef int bind(self, Leg* leg, object part, object target) except -1:
        cdef tuple whole = part.whole, corner = part.corner
        cdef tuple shape = part.shape, strides = part.strides
        cdef int64_t step = 1, run = 1, start
        cdef fl_axis* axis = NULL
        cdef int k
        leg.recipe, leg.offset, leg.rank = &(<Recipe?>part.recipe).c, part.offset, len(shape) + 1
        leg.axes = <fl_axis*>calloc(leg.rank, sizeof(fl_axis))
        if not leg.axes or leg.rank > FL_MOST_AXES:
            raise MemoryError
        if target is not None:
            PyObject_GetBuffer(target, &leg.view, PyBUF_STRIDES | PyBUF_WRITABLE)
            leg.target = <char*>leg.view.buf
            if target.shape[1:] != whole or leg.view.itemsize != leg.recipe.wanted_size:
                raise ValueError("the target doesn't have the field's shape and item size")
            self.rows = min(self.rows, leg.view.shape[0])

        for k in range(leg.rank - 1, -1, -1):
            axis = &leg.axes[k]
            axis.source, axis.index = strides[k - 1] if k else self.stride, step
            axis.target = leg.view.strides[k] if leg.target else axis.source
            if k:
                axis.length, start = shape[k - 1], corner[k - 1]
                leg.index += start * step
                if leg.target:
                    leg.target += start * axis.target
                step *= <int64_t>whole[k - 1]
                if axis.length != 1:
                    run *= axis.length if (axis.source == run * leg.recipe.stored_size
                                           and axis.target == run * leg.recipe.wanted_size
                                           and axis.index == run) else 0
        leg.run = run if leg.target else 0
        leg.copies = leg.run * leg.recipe.stored_size if fl_only_copies(leg.recipe) else 0
        self.transposes |= leg.rank > 1 and abs(axis.target) < abs(leg.axes[leg.rank - 1].target)
        return 0

    def __dealloc__(self):
        cdef int k
        for k in range(self.count):
            PyBuffer_Release(&self.legs[k].view)
            free(self.legs[k].axes)
        free(self.legs)

    cdef void start(self, fl_move* moves) noexcept nogil:
        """Prepare one move per leg. They hold a call's state, so threads can share a route."""
        cdef int k
        for k in range(self.count):
            moves[k].recipe, moves[k].failed, moves[k].ahead = self.legs[k].recipe, -1, 0
            moves[k].stream = self.used and self.legs[k].view.len >= STREAM_FROM

    cdef void move(self, fl_move* moves, const char* span, int64_t records, int64_t row,
                   int done=-1) noexcept nogil:
        """Fill rows from `row` on, but for leg `done`. `span` is at byte `first` of a record."""
        cdef const char* source
        cdef char* target
        cdef int64_t index
        cdef Leg* leg
        cdef int k
        for k in range(self.count):
            if k == done:
                continue
            leg = &self.legs[k]
            source = span + (leg.offset - self.first)
            target = leg.target + row * leg.axes[0].target if leg.target else NULL
            index = leg.index + row * leg.axes[0].index
            if leg.copies and (records == 1 or self.direct and records * leg.copies < 4096):
                fl_copy(target, source, records * leg.copies)
            elif leg.run and records == 1:
                fl_move_run(&moves[k], target, source, leg.run, index)
            else:
                fl_move_records(&moves[k], target, source, leg.axes, leg.rank, records, index)

    cdef void pick(self, const char* span, fl_picks picks) noexcept nogil:
        """As `move` for many single records, if the route is `small`."""
        cdef Leg* leg
        cdef int k
        for k in range(self.count):
            leg = &self.legs[k]
            fl_pick(leg.target, leg.axes[0].target, span + (leg.offset - self.first), picks,
                    leg.copies)

    cdef void finish(self) noexcept nogil:
        fl_finish_streaming()

    cdef list failures(self, fl_move* moves):
        """Return (leg, index, value) for each leg whose check failed."""
        cdef list found = []
        cdef int k
        for k in range(self.count):
            if moves[k].failed < 0:
                continue
            if moves[k].recipe.stored >= FL_F16:
                found.append((k, moves[k].failed, moves[k].value.f))
            elif moves[k].recipe.stored == FL_U64:
                found.append((k, moves[k].failed, moves[k].value.u))
            else:
                found.append((k, moves[k].failed, moves[k].value.i))
        return found
