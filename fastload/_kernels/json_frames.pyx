"""Finding the records of JSON Lines, and those of one JSON array."""

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memchr

from fastload._kernels.cursor cimport Cursor, left, over, take
from fastload._kernels.json_tokens cimport (
    END, accept, accept_word, fl_choose_json, next_byte, peek, plain_run)

# What stands in the place of a record's size, as `Framing.find` has it.
cdef enum:
    DAMAGED = 0
    NO_RECORD = -1
cdef int64_t LONGEST = 256 << 20

LONGEST_RECORD = LONGEST
fl_choose_json()

# Gives the bytes that the next record needs, as far as is known.
ctypedef int64_t (*Measure)(Cursor) noexcept nogil


cdef inline void pass_blanks(Cursor* cursor) noexcept nogil:
    """Files that were joined with `cat` have byte order marks between their lines."""
    while next_byte(cursor) == 0xEF and accept_word(cursor, b"\xef\xbb\xbf"):
        pass


cdef int64_t line_size(Cursor data) noexcept nogil:
    """A record runs from its brace to the end of its line, and through the blanks that follow."""
    cdef Cursor rest = data
    if left(&data) < 3 and peek(&data) in (END, 0xEF):
        return left(&data) + 1
    pass_blanks(&rest)
    if rest.at != data.at:
        return NO_RECORD
    if peek(&data) != c'{':
        return DAMAGED
    rest.at = <const uint8_t*>memchr(data.at, c'\n', left(&data))
    if not rest.at:
        return left(&data) + 1
    pass_blanks(&rest)
    return rest.at - data.at


cdef inline void pass_string(Cursor* cursor) noexcept nogil:
    """Find the closing quote. Whether the string is valid is for the parser to say."""
    cdef Cursor passed
    plain_run(cursor, NULL)
    while left(cursor) and not accept(cursor, c'"'):
        accept(cursor, c'\\')
        take(cursor, 1, &passed)
        plain_run(cursor, NULL)


cdef int64_t element_size(Cursor data) noexcept nogil:
    """A record runs from the bracket or comma before it, up to the comma or bracket after it.

    That one has to be in sight, so an array can't be cut short unnoticed.
    """
    cdef Cursor passed, rest = data
    cdef int64_t depth = 0
    cdef int byte
    if peek(&rest) in (c'[', c','):
        take(&rest, 1, &passed)
    if next_byte(&rest) == c']':
        return NO_RECORD
    while True:
        byte = next_byte(&rest)
        if byte == END:
            return left(&data) + 1
        if depth == 0 and byte in (c',', c']'):
            return rest.at - data.at
        take(&rest, 1, &passed)
        if byte == c'"':
            pass_string(&rest)
        elif byte in (c'{', c'['):
            depth += 1
        elif depth and byte in (c'}', c']'):
            depth -= 1


cdef tuple find(Measure measure, const uint8_t[::1] data, int64_t[::1] ends):
    cdef Cursor record, rest = over(data)
    cdef int64_t count = 0, size
    with nogil:
        size = measure(rest)
        while 0 < size <= LONGEST and count < ends.shape[0] and take(&rest, size, &record):
            ends[count] = data.shape[0] - left(&rest)
            count += 1
            size = measure(rest)
    return count, DAMAGED if size > LONGEST else size


def find_lines(data, ends):
    """Fill `ends` for the whole records that `data` starts with, as `Framing.find` does."""
    return find(line_size, data, ends)


def find_elements(data, ends):
    return find(element_size, data, ends)


def count_newlines(const uint8_t[::1] data):
    cdef int64_t i, count = 0
    with nogil:
        for i in range(data.shape[0]):
            count += data[i] == c'\n'
    return count
