"""What happens to each field between a record and its array: swap, check, convert, place."""

cimport cython
from cpython.buffer cimport (
    PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer)
from libc.stdint cimport INT64_MAX, int64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from fastload._kernels.native cimport fl_prefetch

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

cdef extern from "c/transpose.h" nogil:
    void fl_pick_four(char** columns, const char* source, fl_picks picks)

USES_AVX2 = fl_choose_conversion()
BLOCK = FL_BLOCK
TYPES = ("b1", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8",
         "bf16", "f8e4m3", "f8e5m2")
cdef dict CODES = {name: code for code, name in enumerate(TYPES)}

# Stores go past the cache into a used target this large. A fresh one is better off without: the
# system has just zeroed each page, which left it in the cache.
cdef int64_t STREAM_FROM = 16 << 20
cdef enum:
    PICKED_AT_ONCE = 64
    CACHE_LINE = 64
    LONGEST_PREFETCHED = 512
# Scattering a read costs the system more for each piece than copying this many bytes again.
cdef int64_t SMALLEST_BULK = 1536
# Up to this size, a call for each record would take longer than the copy.
cdef int64_t SMALL_FIELD = 256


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
    """How to turn one stored element into a wanted one. `_core/conversion.py` works them out."""

    def __init__(self, stored, wanted, int swap=0, types=None):
        # `types` are the names of both dtypes in TYPES. numpy's own numbers need none.
        types = types or [f"{dtype.kind}{dtype.itemsize}" for dtype in (stored, wanted)]
        self.c.stored, self.c.wanted = CODES.get(types[0], FL_OTHER), CODES.get(types[1], FL_OTHER)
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
cdef class Route:
    """Parts of records that lie `stride` bytes apart, and are read together. Threads share it."""

    def __cinit__(self, parts, int64_t stride):
        cdef int64_t step, end = 0
        cdef Leg* leg
        cdef int k
        self.parts, self.stride, self.first = tuple(parts), stride, INT64_MAX if parts else 0
        self.names = tuple([part.name if part.kept else self for part in parts])
        self.wholes = tuple([part.whole for part in parts])
        self.rank = sum([len(part.shape) + 1 for part in parts])
        self.legs = <Leg*>calloc(len(parts) + 1, sizeof(Leg))
        self.axes = <fl_axis*>calloc(self.rank + 1, sizeof(fl_axis))
        if not self.legs or not self.axes:
            raise MemoryError
        self.legs.axes = self.axes
        for part in parts:
            leg, step = &self.legs[self.count], 1
            leg.recipe, leg.rank = &(<Recipe?>part.recipe).c, len(part.shape) + 1
            leg.offset, leg.member, leg[1].axes = part.offset, part.member, leg.axes + leg.rank
            if leg.rank > FL_MOST_AXES:
                raise MemoryError
            for k in range(leg.rank - 1, 0, -1):
                leg.axes[k] = fl_axis(part.shape[k - 1], part.strides[k - 1], 0, step)
                leg.index += <int64_t>part.corner[k - 1] * step
                step *= <int64_t>part.whole[k - 1]
            leg.axes[0].index = step
            self.count += 1
            self.first, end = min(self.first, leg.offset), max(end, end_of(leg))
        self.extent = end - self.first

    def __dealloc__(self):
        free(self.legs)
        free(self.axes)


@cython.final
@cython.no_gc  # As for Origin.
cdef class Mover:
    """A route bound to the arrays that one job fills, for every `step`-th record."""

    def __cinit__(self, Route route not None, dict targets not None, int64_t step, bint used):
        cdef fl_axis* axes
        cdef Leg* leg
        cdef int k
        self.route, self.first, self.extent = route, route.first, route.extent
        self.stride, self.backwards, self.rows = route.stride * abs(step), step < 0, INT64_MAX
        self.legs = <Leg*>calloc(
            1, (route.count + 1) * (sizeof(Leg) + sizeof(fl_move)) + route.rank * sizeof(fl_axis))
        if not self.legs:
            raise MemoryError
        self.moves = <fl_move*>(self.legs + route.count + 1)
        axes = <fl_axis*>(self.moves + route.count + 1)
        memcpy(axes, route.axes, route.rank * sizeof(fl_axis))
        self.tiny, self.bulk = not self.backwards, -1
        for k in range(route.count):
            leg = &self.legs[k]
            leg[0] = route.legs[k]
            leg.axes, self.count = axes + (leg.axes - route.axes), k + 1
            leg.axes[0].source = route.stride * step
            name = route.names[k]
            self.bind(leg, None if name is route else targets[name], route.wholes[k])
            self.moves[k].recipe, self.moves[k].failed = leg.recipe, -1
            self.moves[k].stream = used and leg.view.len >= STREAM_FROM
            self.tiny &= 0 < leg.copies <= SMALL_FIELD
            if leg.copies >= SMALLEST_BULK and 2 * leg.copies > self.stride >= self.extent:
                self.bulk = -1 if self.backwards else k
        # The leg after the last is all zeros.
        for k in range(self.count - 1, -1, -1):
            leg = &self.legs[k]
            if leg.copies == leg.axes[0].target == 4:
                leg.neighbours = 1 + (leg[1].neighbours if leg[1].offset == leg.offset + 4 else 0)
        leg = self.legs
        self.direct = self.count == 1 and 0 < leg.copies == leg.axes[0].source == leg.axes[0].target
        for k in range(self.count):
            if self.bulk >= 0 and k != self.bulk and overlap(&self.legs[k], &self.legs[self.bulk]):
                self.bulk = -1

    cdef int bind(self, Leg* leg, object target, tuple whole) except -1:
        cdef int64_t run = 1
        cdef fl_axis* axis = NULL
        cdef bint continues
        cdef int k
        if target is not None:
            PyObject_GetBuffer(target, &leg.view, PyBUF_STRIDES | PyBUF_WRITABLE)
            # A member of a struct has the struct's item size, and may have axes of its own.
            fits = 0 < leg.view.ndim <= leg.rank and (leg.member >= 0 or (
                leg.view.ndim == leg.rank and leg.view.itemsize == leg.recipe.wanted_size))
            for k in range(1, leg.view.ndim if fits else 0):
                fits &= leg.view.shape[k] == <Py_ssize_t>whole[k - 1]
            if not fits:
                raise ValueError("the target doesn't have the field's shape and item size")
            leg.target = <char*>leg.view.buf + max(0, leg.member)
            self.rows = min(self.rows, leg.view.shape[0])
        for k in range(leg.rank - 1, -1, -1):
            axis = &leg.axes[k]
            axis.target = leg.view.strides[k] if k < leg.view.ndim else axis.source
            if k and leg.target and leg.index:
                leg.target += leg.index % leg.axes[k - 1].index // axis.index * axis.target
            continues = (axis.index == run and axis.source == run * leg.recipe.stored_size
                         and axis.target == run * leg.recipe.wanted_size)
            if not k:
                leg.abuts = continues
            elif axis.length != 1:
                run *= axis.length if continues else 0
        leg.run = run if leg.target else 0
        leg.copies = leg.run * leg.recipe.stored_size if fl_only_copies(leg.recipe) else 0
        self.transposes |= leg.rank > 1 and abs(axis.target) < abs(leg.axes[leg.rank - 1].target)
        return 0

    def __dealloc__(self):
        cdef int k
        for k in range(self.count):
            PyBuffer_Release(&self.legs[k].view)
        free(self.legs)

    cdef void move(self, const char* span, int64_t records, int64_t row,
                   int done=-1) noexcept nogil:
        """Fill rows from `row` on, but for leg `done`. `span` is at byte `first` of a record."""
        cdef const char* source
        cdef char* target
        cdef int64_t index
        cdef Leg* leg
        cdef int k
        if self.backwards:
            span += (records - 1) * self.stride
        for k in range(self.count):
            if k == done:
                continue
            leg = &self.legs[k]
            source = span + (leg.offset - self.first)
            target = leg.target + row * leg.axes[0].target if leg.target else NULL
            index = leg.index + row * leg.axes[0].index
            if leg.copies and (records == 1 or self.direct and records * leg.copies < 4096):
                fl_copy(target, source, records * leg.copies)
            elif leg.run and (records == 1 or leg.abuts and not leg.copies):
                fl_move_run(&self.moves[k], target, source, leg.run * records, index)
            else:
                fl_move_records(&self.moves[k], target, source, leg.axes, leg.rank, records, index)

    cdef void pick(self, const char* span, fl_picks picks) noexcept nogil:
        """As `move` for many single records, if the route is `tiny`."""
        cdef fl_picks tile = picks
        cdef int64_t ahead = 0, done = 0
        cdef int k
        # A few records at a time go down all the legs, while the next are fetched.
        while done < picks.count:
            tile.count = min(<int64_t>PICKED_AT_ONCE, picks.count - done)
            tile.positions, tile.first = picks.positions + done, picks.first + done
            tile.rows = picks.rows + done if picks.rows else NULL
            ahead = done = done + tile.count
            k = 0
            while k < self.count:
                k += self.pick_legs(&self.legs[k], span, tile)
                while ahead < picks.count and (ahead - done) * self.count < k * PICKED_AT_ONCE:
                    prefetch(span + (picks.shift + picks.positions[ahead]), self.extent)
                    ahead += 1

    cdef inline int pick_legs(self, Leg* leg, const char* span, fl_picks tile) noexcept nogil:
        """Move one leg, or four at once if they allow it. Return how many."""
        cdef char* columns[4]
        cdef int k
        span += leg.offset - self.first
        if leg.neighbours < 4 or tile.rows:
            fl_pick(leg.target, leg.axes[0].target, span, tile, leg.copies)
            return 1
        for k in range(4):
            columns[k] = leg[k].target
        fl_pick_four(columns, span, tile)
        return 4

    cdef void finish(self) noexcept nogil:
        fl_finish_streaming()

    cdef list failures(self):
        """Return (row, part, flat index in its target, value) for each part whose check failed."""
        cdef list found = []
        cdef fl_move* move
        cdef object value
        cdef int k
        for k in range(self.count):
            move = &self.moves[k]
            if move.failed < 0:
                continue
            if move.recipe.stored >= FL_F16:
                value = move.value.f
            elif move.recipe.stored == FL_U64:
                value = move.value.u
            else:
                value = move.value.i
            row = move.failed // self.legs[k].axes[0].index
            found.append((row, self.route.parts[k], move.failed, value))
        return found


cdef inline void prefetch(const char* record, int64_t size) noexcept nogil:
    cdef int64_t at = 0
    while at < min(size, <int64_t>LONGEST_PREFETCHED):
        fl_prefetch(record + at)
        at += CACHE_LINE
    fl_prefetch(record + size - 1)
