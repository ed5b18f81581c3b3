cimport cython
from libc.stdint cimport int64_t, uint64_t


cdef extern from "c/types.h" nogil:
    ctypedef union fl_number:
        int64_t i
        uint64_t u
        double f

    ctypedef struct fl_axis:
        int64_t length
        int64_t source "from"
        int64_t target "to"
        int64_t index

    ctypedef struct fl_recipe:
        int stored, wanted
        int64_t stored_size, wanted_size
        int swap, checked, whole, scaling
        fl_number low, high
        double divisor
        const char* scale
        const char* shift
        int64_t period, repeat

    ctypedef struct fl_move:
        const fl_recipe* recipe
        int stream
        int64_t failed
        fl_number value
        int64_t ahead

cdef extern from "c/copy.h" nogil:
    ctypedef struct fl_picks:
        const int64_t* positions
        const int64_t* rows
        int64_t count, shift, first


cdef class Recipe:
    cdef fl_recipe c
    cdef bytes scale, shift


# One field's way from a record to its place in an array.
cdef struct Leg:
    const fl_recipe* recipe
    Py_buffer view
    char* target       # NULL if the field is only checked
    int64_t offset     # of the field in a record
    int64_t member     # its offset in a target of structs, or -1 if it is the target's whole item
    int64_t index      # of its first element in row 0 of the result
    int64_t run        # its elements, if they are consecutive in the record and the target
    int64_t copies     # its size, if one memcpy moves it
    bint abuts         # one record's run goes on into the next one's
    int neighbours     # the columns of four bytes, from this one on, that adjoin in the record
    int rank
    fl_axis* axes


@cython.final
cdef class Route:
    cdef readonly tuple parts
    cdef readonly int64_t stride
    cdef readonly int64_t first, extent  # the span of a record that the parts lie in
    cdef tuple names, wholes             # a part that is only checked has the route for its name
    cdef Leg* legs
    cdef fl_axis* axes
    cdef int count, rank


@cython.final
cdef class Mover:
    cdef Route route
    cdef Leg* legs
    cdef fl_move* moves
    cdef int count
    cdef int64_t stride, rows, first, extent
    cdef int bulk         # a leg that a read can scatter straight to its target, or -1
    cdef bint backwards   # a run's last record goes to its first row
    cdef bint transposes  # a target has its records closer together than their elements
    cdef bint tiny        # every leg is a plain copy of a few bytes
    cdef bint direct      # records can be read straight into the target

    cdef int bind(self, Leg* leg, object target, tuple whole) except -1
    cdef void move(self, const char* span, int64_t records, int64_t row, int done=*) noexcept nogil
    cdef void pick(self, const char* span, fl_picks picks) noexcept nogil
    cdef inline int pick_legs(self, Leg* leg, const char* span, fl_picks tile) noexcept nogil
    cdef void finish(self) noexcept nogil
    cdef list failures(self)
