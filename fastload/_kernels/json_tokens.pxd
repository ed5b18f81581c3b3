# JSON's tokens, as c/json.h offers them, and the kinds of values.

from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint64_t

from fastload._kernels.cursor cimport Cursor


cdef extern from "c/json.h" nogil:
    enum:
        END "FL_END"
    ctypedef struct Number "fl_number":
        uint64_t digits
        bint negative, is_integer, is_long

    void fl_choose_json()
    int peek "fl_peek" (const Cursor* cursor)
    bint accept "fl_accept" (Cursor* cursor, int byte)
    bint accept_word "fl_accept_word" (Cursor* cursor, const char* word)
    int next_byte "fl_json_next" (Cursor* cursor)
    int64_t plain_run "fl_json_plain" (Cursor* cursor, uint8_t* out)
    bint skip_string "fl_json_skip_string" (Cursor* cursor)
    int64_t copy_string "fl_json_copy_string" (Cursor* cursor, uint8_t* out)
    bint read_number "fl_json_number" (Cursor* cursor, Number* number)

# What a value is. The last two are only ever noted by a survey.
cdef enum Kind:
    NULL_VALUE
    BOOLEAN
    INTEGER
    WIDE_INTEGER  # float64 would round it
    HUGE_INTEGER  # int64 can't hold it
    FLOAT
    NOT_A_NUMBER
    INFINITE
    STRING
    LIST
    OBJECT
    NOT_A_VALUE
    NOT_UTF8
    MISSING
    KINDS


cdef inline bint expect(Cursor* cursor, int byte) noexcept nogil:
    return next_byte(cursor) == byte and accept(cursor, byte)


cdef inline bint is_next(Cursor cursor, const char* word) noexcept nogil:
    return accept_word(&cursor, word)


cdef inline Kind kind_of(const Number* number) noexcept nogil:
    cdef uint64_t digits = number.digits
    if not number.is_integer:
        return FLOAT
    if number.is_long or digits > <uint64_t>INT64_MAX + number.negative:
        return HUGE_INTEGER
    return WIDE_INTEGER if digits >> 53 and <uint64_t><double>digits != digits else INTEGER


cdef inline Kind begin_value(Cursor* cursor, Number* number) noexcept nogil:
    """Pass a number or a word, or else the first byte of a string, list or object."""
    cdef int byte = next_byte(cursor)
    if accept(cursor, c'"'):
        return STRING
    if c'0' <= byte <= c'9' or byte == c'-' and not is_next(cursor[0], b"-I"):
        return kind_of(number) if read_number(cursor, number) else NOT_A_VALUE
    if accept(cursor, c'['):
        return LIST
    if accept(cursor, c'{'):
        return OBJECT
    if accept_word(cursor, b"null"):
        return NULL_VALUE
    if accept_word(cursor, b"true") or accept_word(cursor, b"false"):
        return BOOLEAN
    if accept_word(cursor, b"NaN"):
        return NOT_A_NUMBER
    number.negative = accept(cursor, c'-')
    return INFINITE if accept_word(cursor, b"Infinity") else NOT_A_VALUE
