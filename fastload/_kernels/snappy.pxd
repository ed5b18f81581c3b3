# Snappy's tags: each is a literal, or a copy of earlier output.

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from fastload._kernels.cursor cimport Cursor, left, take

cdef enum:
    # Compressors work on this much at a time, so no tag refers to anything in an earlier block.
    BLOCK = 1 << 16
    # Short tags are copied in one piece of this size, so an output needs that much to spare.
    SLACK = 64

cdef struct Tag:
    int64_t size
    int64_t distance  # back to what is copied; 0 for a literal, whose bytes come next


cdef inline bint read_number(Cursor* cursor, int size, int64_t* number) noexcept nogil:
    """A little-endian number of up to four bytes."""
    cdef Cursor part
    cdef int i
    if not take(cursor, size, &part):
        return False
    number[0] = 0
    for i in range(size):
        number[0] |= <int64_t>part.at[i] << 8 * i
    return True


cdef inline bint read_tag(Cursor* cursor, Tag* tag) noexcept nogil:
    cdef int64_t first = 0
    if not read_number(cursor, 1, &first):
        return False
    tag.size = first >> 2
    tag.distance = 0
    if first & 3 == 0:
        if tag.size >= 60 and not read_number(cursor, tag.size - 59, &tag.size):
            return False
        tag.size += 1
        return True
    if first & 3 == 1:
        tag.size = 4 + (tag.size & 7)
        if not read_number(cursor, 1, &tag.distance):
            return False
        tag.distance |= first >> 5 << 8
        return tag.distance != 0
    tag.size += 1
    if first & 3 == 2:
        return read_number(cursor, 2, &tag.distance) and tag.distance != 0
    return read_number(cursor, 4, &tag.distance) and tag.distance != 0


cdef inline bint inflate(Cursor* stream, uint8_t* out, int64_t size) noexcept nogil:
    """Give the first `size` bytes of whole blocks. It fails at a tag that leaves its block."""
    cdef Cursor literal, tags = stream[0]
    cdef Tag tag
    cdef int64_t i, within, done = 0
    while done < size:
        within = done & (BLOCK - 1)
        if not read_tag(&tags, &tag) or tag.distance > within or tag.size > BLOCK - within:
            return False
        tag.size = min(tag.size, size - done)
        if not tag.distance:
            if not take(&tags, tag.size, &literal):
                return False
            if tag.size <= 16 <= left(&tags):
                memcpy(out + done, literal.at, 16)
            else:
                memcpy(out + done, literal.at, tag.size)
        elif tag.distance >= 16:
            memcpy(out + done, out + done - tag.distance, 16)
            i = 16
            while i < tag.size:
                memcpy(out + done + i, out + done + i - tag.distance, 16)
                i += 16
        else:
            for i in range(done, done + tag.size):
                out[i] = out[i - tag.distance]
        done += tag.size
    stream[0] = tags
    return True
