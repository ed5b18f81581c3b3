"""Reading what many small files hold: a decimal number each, or the header of an npy array."""

from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint64_t

from fastload._kernels.cursor cimport Cursor, cut, left, over, take
from fastload._kernels.native cimport fl_get_u16, fl_get_u32
from fastload._kernels.tar_header cimport digits, same, starts_with

cdef enum:
    LONGEST_NUMBER = 64


cdef inline bint is_space(uint8_t byte) noexcept nogil:
    return byte == c" " or c"\t" <= byte <= c"\r"


cdef inline Cursor without_zero_fraction(Cursor text) noexcept nogil:
    """A label that went through a column of floats is written as "3.0"."""
    cdef const uint8_t* end = text.end
    while end > text.at and (end - 1)[0] == c"0":
        end -= 1
    if text.at < end < text.end and (end - 1)[0] == c".":
        text.end = end - 1
    return text


cdef inline bint read_number(Cursor text, int64_t* value) noexcept nogil:
    cdef uint64_t total = 0
    cdef bint negative
    if starts_with(text, b"\xef\xbb\xbf", 3):  # A byte order mark.
        text.at += 3
    while left(&text) and is_space(text.at[0]):
        text.at += 1
    while left(&text) and is_space((text.end - 1)[0]):
        text.end -= 1
    negative = starts_with(text, "-", 1)
    if negative or starts_with(text, "+", 1):
        text.at += 1
    text = without_zero_fraction(text)
    if not left(&text):
        return False
    while left(&text):
        if not c"0" <= text.at[0] <= c"9" or total > <uint64_t>INT64_MAX // 10:
            return False
        total = total * 10 + (text.at[0] - c"0")
        text.at += 1
    value[0] = <int64_t>(0 - total if negative else total)
    return total <= <uint64_t>INT64_MAX + negative


def read_numbers(const uint8_t[::1] data, const int64_t[::1] positions, const int64_t[::1] sizes,
                 int64_t[::1] values, uint8_t[::1] valid):
    """Fill in each text's value, and whether it is an integer that fits."""
    cdef Cursor text, whole = over(data)
    cdef int64_t i
    with nogil:
        for i in range(positions.shape[0]):
            valid[i] = (sizes[i] <= LONGEST_NUMBER
                        and cut(whole, positions[i], positions[i] + sizes[i], &text)
                        and read_number(text, &values[i]))


cdef inline int64_t split_header(Cursor file, int64_t longest, Cursor* before, Cursor* after,
                                 int64_t* length) noexcept nogil:
    """Split an npy header around its first length. Return its size, or 0 if there is none."""
    cdef Cursor start, text
    cdef int64_t size
    if left(&file) < 12 or not starts_with(file, b"\x93NUMPY", 6):
        return 0
    size = 10 + fl_get_u16(file.at, 4) if file.at[6] == 1 else 12 + <int64_t>fl_get_u32(file.at, 2)
    if size > longest or not 1 <= file.at[6] <= 3 or file.at[7] or not take(&file, size, &text):
        return 0
    take(&text, 10 if text.at[6] == 1 else 12, &start)
    while left(&text) and is_space((text.end - 1)[0]):
        text.end -= 1
    after[0] = text
    while left(after) and not starts_with(after[0], "'shape': (", 10):
        after.at += 1
    take(after, 10, &start)
    before[0] = Cursor(text.at, after.at)
    length[0] = digits(after, 10)
    return size


def read_array_headers(const uint8_t[::1] data, const int64_t[::1] positions,
                       const int64_t[::1] sizes, int64_t longest, int64_t[::1] header_sizes,
                       int64_t[::1] lengths, int64_t[::1] models):
    """Fill in each npy header's size (0 if it is missing) and first length (-1 if not evident).

    Its model is the first of the run of files whose headers differ from its own only in that
    length, so that only the models need to be parsed.
    """
    cdef Cursor file, whole = over(data)
    cdef Cursor before = whole, after = whole, model_before = whole, model_after = whole
    cdef int64_t i, model = -1
    with nogil:
        for i in range(positions.shape[0]):
            header_sizes[i], lengths[i], models[i] = 0, -1, -1
            if cut(whole, positions[i], positions[i] + sizes[i], &file):
                header_sizes[i] = split_header(file, longest, &before, &after, &lengths[i])
            if not header_sizes[i]:
                continue
            if not (model >= 0 and same(before, model_before) and same(after, model_after)
                    and (lengths[i] < 0) == (lengths[model] < 0)):
                model, model_before, model_after = i, before, after
            models[i] = model
