# The one reader of untrusted bytes. Each function checks bounds, advances, and says if it could.

from libc.stdint cimport int64_t, uint8_t, uint64_t


cdef struct Cursor:
    const uint8_t* at
    const uint8_t* end

cdef enum:
    # Protobuf's wire types.
    VARINT = 0
    FIXED64 = 1
    DELIMITED = 2
    GROUP = 3
    GROUP_END = 4
    FIXED32 = 5
    # Protobuf's own limit on nesting.
    DEEPEST_GROUP = 100


cdef inline Cursor over(const uint8_t[::1] data) noexcept nogil:
    cdef const uint8_t* start = <const uint8_t*>""
    if data.shape[0]:
        start = &data[0]
    return Cursor(start, start + data.shape[0])


cdef inline int64_t left(const Cursor* cursor) noexcept nogil:
    return cursor.end - cursor.at


cdef inline bint take(Cursor* cursor, uint64_t size, Cursor* part) noexcept nogil:
    if size > <uint64_t>left(cursor):
        return False
    part.at, part.end = cursor.at, cursor.at + size
    cursor.at += size
    return True


cdef inline bint cut(Cursor whole, uint64_t start, uint64_t end, Cursor* part) noexcept nogil:
    """Point `part` at whole[start:end]."""
    return start <= end and take(&whole, start, part) and take(&whole, end - start, part)


cdef inline bint varint(Cursor* cursor, uint64_t* value) noexcept nogil:
    cdef uint64_t byte, total = 0
    cdef int shift = 0
    while cursor.at < cursor.end and shift < 70:
        byte = cursor.at[0]
        cursor.at += 1
        total |= (byte & 0x7f) << shift
        if byte < 0x80:
            value[0] = total
            return True
        shift += 7
    return False


cdef inline bint delimited(Cursor* cursor, Cursor* part) noexcept nogil:
    cdef uint64_t size = 0
    return varint(cursor, &size) and take(cursor, size, part)


cdef inline bint field(Cursor* cursor, uint64_t* tag, Cursor* body) noexcept nogil:
    """Read one protobuf field. `body` spans its value, whatever the wire type."""
    cdef const uint8_t* at = cursor.at
    cdef Cursor rest, value
    cdef uint64_t found = 0
    if left(cursor) >= 2 and at[0] & 0x87 == DELIMITED and at[0] >= 8 and at[1] < 0x80:
        tag[0] = at[0]
        cursor.at += 2
        return take(cursor, at[1], body)
    # The rare case works on copies, so that the caller's cursors can stay in registers.
    rest = value = cursor[0]
    if not any_field(&rest, &found, &value, 0) or found & 7 == GROUP_END:
        return False
    cursor[0], tag[0], body[0] = rest, found, value
    return True


cdef inline bint any_field(Cursor* cursor, uint64_t* tag, Cursor* body, int depth) noexcept nogil:
    cdef uint64_t inner = 0, wire
    if not varint(cursor, tag) or not 8 <= tag[0] <= <uint64_t>0xffffffffU:
        return False
    wire, body.at = tag[0] & 7, cursor.at
    if wire == DELIMITED:
        return delimited(cursor, body)
    if wire == FIXED32 or wire == FIXED64:
        return take(cursor, 4 if wire == FIXED32 else 8, body)
    if wire == VARINT and varint(cursor, &inner):
        body.end = cursor.at
        return True
    if wire == GROUP and depth < DEEPEST_GROUP:
        while any_field(cursor, &inner, body, depth + 1):
            if inner & 7 == GROUP_END:
                return inner == tag[0] + 1
    return wire == GROUP_END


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
