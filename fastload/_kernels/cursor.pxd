# The bounds-checked cursor that c/cursor.h defines, and the writing of varints.

from libc.stdint cimport int64_t, uint8_t, uint64_t


cdef extern from "c/cursor.h" nogil:
    ctypedef struct Cursor "fl_cursor":
        const uint8_t* at
        const uint8_t* end

    int64_t left "fl_left" (const Cursor* cursor)
    bint take "fl_take" (Cursor* cursor, uint64_t size, Cursor* part)
    bint cut "fl_cut" (Cursor whole, uint64_t start, uint64_t end, Cursor* part)
    bint varint "fl_varint" (Cursor* cursor, uint64_t* value)
    bint delimited "fl_delimited" (Cursor* cursor, Cursor* part)
    bint field "fl_field" (Cursor* cursor, uint64_t* tag, Cursor* body)
    int usual_entry "fl_usual_entry" (Cursor* cursor, Cursor* name, Cursor* values)

cdef enum:
    # The wire types that Examples use.
    VARINT = 0
    DELIMITED = 2
    FIXED32 = 5


cdef inline Cursor over(const uint8_t[::1] data) noexcept nogil:
    cdef const uint8_t* start = <const uint8_t*>""
    if data.shape[0]:
        start = &data[0]
    return Cursor(start, start + data.shape[0])


cdef inline int varint_size(uint64_t value) noexcept nogil:
    cdef int size = 1
    while value >= 0x80:
        value >>= 7
        size += 1
    return size


cdef inline uint8_t* put_varint(uint8_t* at, uint64_t value) noexcept nogil:
    while value >= 0x80:
        at[0] = <uint8_t>(value | 0x80)
        value >>= 7
        at += 1
    at[0] = <uint8_t>value
    return at + 1
