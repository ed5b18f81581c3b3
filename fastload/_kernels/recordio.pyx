"""RecordIO: finding records, joining their parts, and reading their image headers."""

from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memcpy, memmove

from fastload._kernels.cursor cimport Cursor, cut, left, over, take
from fastload._kernels.native cimport fl_get_u32, fl_get_u64, fl_put_u32

cdef uint32_t MAGIC = 0xCED7230AU
cdef enum:
    PART_HEADER = 8
    IMAGE_HEADER = 24
    LENGTH_BITS = 29
# A part's flag.
cdef enum:
    WHOLE, FIRST, MIDDLE, LAST


cdef inline int64_t length_of(const uint8_t* part) noexcept nogil:
    return fl_get_u32(part, 1) & ((1 << LENGTH_BITS) - 1)


cdef inline int64_t span_of(const uint8_t* part) noexcept nogil:
    return PART_HEADER + (length_of(part) + 3) // 4 * 4


cdef inline int64_t record_size(Cursor data, int64_t* payload) noexcept nogil:
    """The bytes that a record needs, as far as is known; 0 if a part's header is wrong."""
    cdef Cursor part
    cdef int64_t flag, size = 0
    payload[0] = -4
    while cut(data, size, size + PART_HEADER, &part):
        flag = fl_get_u32(part.at, 1) >> LENGTH_BITS
        if fl_get_u32(part.at, 0) != MAGIC or flag > LAST or (flag >= MIDDLE) != (size > 0):
            return 0
        size += span_of(part.at)
        payload[0] += 4 + length_of(part.at)
        if flag in (WHOLE, LAST):
            return size
    return size + PART_HEADER


cdef inline int64_t labels_of(Cursor record, int64_t payload) noexcept nogil:
    """The number of labels that follow a whole record's image header, or -1 if they don't fit."""
    cdef int64_t count
    if payload < IMAGE_HEADER or length_of(record.at) < 4:
        return -1
    count = fl_get_u32(record.at, 2)
    return count if IMAGE_HEADER + 4 * count <= payload else -1


cdef inline bint is_bookkeeping(Cursor record, int64_t payload) noexcept nogil:
    cdef int64_t labels = labels_of(record, payload)
    return labels > 0 and IMAGE_HEADER + 4 * labels == payload


def find_records(const uint8_t[::1] data, int64_t[::1] ends):
    """As `Framing.find`. The records end at one that has a list of labels and no image."""
    cdef Cursor record, rest = over(data)
    cdef int64_t count = 0, payload = 0, size
    with nogil:
        size = record_size(rest, &payload)
        while size and count < ends.shape[0] and take(&rest, size, &record):
            if is_bookkeeping(record, payload):
                size = -1
                break
            ends[count] = data.shape[0] - left(&rest)
            count += 1
            size = record_size(rest, &payload)
    return count, size


def pass_bookkeeping(const uint8_t[::1] data, double claim):
    """Pass the bookkeeping records that `data` starts with.

    `claim` is record 0's first label, or negative until that has been met. Return the bytes passed,
    the bytes that the next record needs (0 if it is no bookkeeping), and the claim.
    """
    cdef Cursor record, rest = over(data)
    cdef int64_t payload = 0, size
    cdef float label = 0
    with nogil:
        size = record_size(rest, &payload)
        while size and cut(rest, 0, size, &record):
            if not (is_bookkeeping(record, payload)
                    or claim >= 0 and labels_of(record, payload) > 0):
                size = 0
                break
            if claim < 0 and length_of(record.at) == payload and not fl_get_u64(record.at, 2):
                memcpy(&label, record.at + PART_HEADER + IMAGE_HEADER, 4)
                claim = label if label >= 0 else -1
            rest.at += size
            size = record_size(rest, &payload)
    return data.shape[0] - left(&rest), size, claim


def find_start(const uint8_t[::1] data):
    """Return the first multiple of 4 at which a record starts, or that is too near the end."""
    cdef Cursor rest = over(data)
    with nogil:
        while left(&rest) >= PART_HEADER and not (
                fl_get_u32(rest.at, 0) == MAGIC and fl_get_u32(rest.at, 1) >> LENGTH_BITS <= FIRST):
            rest.at += 4
    return data.shape[0] - left(&rest)


def measure(const uint8_t[::1] data, const int64_t[::1] starts, const int64_t[::1] ends,
            int64_t[::1] sizes):
    """Fill in each payload's size, or -1 if it is damaged. Return whether any is in parts."""
    cdef Cursor record, whole = over(data)
    cdef int64_t i
    cdef bint in_parts = False
    with nogil:
        for i in range(starts.shape[0]):
            if (cut(whole, starts[i], ends[i], &record)
                    and 0 < record_size(record, &sizes[i]) <= left(&record)):
                in_parts |= length_of(record.at) != sizes[i]
            else:
                sizes[i] = -1
    return in_parts


def join_parts(uint8_t[::1] data, const int64_t[::1] starts, const int64_t[::1] ends):
    """Move each record's later parts up behind its first, with the magic between them."""
    cdef Cursor record, whole = over(data)
    cdef int64_t i, size, payload = 0, done, at, length, span
    cdef uint8_t* start
    with nogil:
        for i in range(starts.shape[0]):
            size = record_size(record, &payload) if cut(whole, starts[i], ends[i], &record) else 0
            if not size or size > left(&record):
                continue
            start = <uint8_t*>record.at
            done, at = PART_HEADER + length_of(start), span_of(start)
            while at < size:
                length, span = length_of(start + at), span_of(start + at)
                fl_put_u32(start + done, 0, MAGIC)
                memmove(start + done + 4, start + at + PART_HEADER, length)
                done, at = done + 4 + length, at + span


def count_labels(const uint8_t[::1] data, const int64_t[::1] starts, const int64_t[::1] ends,
                 int64_t[::1] counts):
    """Fill in how many labels follow each payload's image header, or -1 if it has none."""
    cdef Cursor payload, whole = over(data)
    cdef int64_t i
    with nogil:
        for i in range(starts.shape[0]):
            counts[i] = -1
            if (cut(whole, starts[i], ends[i], &payload) and left(&payload) >= IMAGE_HEADER
                    and fl_get_u32(payload.at, 0) <= (left(&payload) - IMAGE_HEADER) // 4):
                counts[i] = fl_get_u32(payload.at, 0)
