# Thrift's compact protocol, in which Parquet writes its footer and its page headers.

from libc.stdint cimport int64_t, uint64_t

from fastload._kernels.cursor cimport Cursor, delimited, take, varint

cdef enum:
    STOP, TRUE, FALSE, I8, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT, UUID
cdef enum:
    KEPT_FIELDS = 16
    DEEPEST = 32

# A struct's first fields, by id. One that is absent has the number -1 and an empty body.
cdef struct Struct:
    int64_t numbers[KEPT_FIELDS]
    Cursor bodies[KEPT_FIELDS]


cdef inline bint zigzag(Cursor* cursor, int64_t* value) noexcept nogil:
    cdef uint64_t raw = 0
    if not varint(cursor, &raw):
        return False
    value[0] = <int64_t>(raw >> 1) ^ -<int64_t>(raw & 1)
    return True


cdef inline bint list_header(Cursor* cursor, uint64_t* count, int* kind) noexcept nogil:
    cdef Cursor first
    if not take(cursor, 1, &first):
        return False
    count[0] = first.at[0] >> 4
    kind[0] = first.at[0] & 15
    return count[0] < 15 or varint(cursor, count)


cdef inline bint read_value(Cursor* cursor, int kind, int64_t* number, int depth) noexcept nogil:
    """Step over a value, which takes at least a byte. An integer is left in `number`."""
    cdef Cursor part
    cdef uint64_t _, count = 0
    cdef int64_t ignored = 0
    if depth > DEEPEST:
        return False
    if kind in (I16, I32, I64):
        return zigzag(cursor, number)
    if kind in (TRUE, FALSE, I8):
        return take(cursor, 1, &part)
    if kind in (DOUBLE, UUID):
        return take(cursor, 8 if kind == DOUBLE else 16, &part)
    if kind == BINARY:
        return delimited(cursor, &part)
    if kind == STRUCT:
        return read_fields(cursor, NULL, depth + 1)
    if kind in (LIST, SET) and list_header(cursor, &count, &kind):
        for _ in range(count):
            if not read_value(cursor, kind, &ignored, depth + 1):
                return False
        return True
    return False  # Parquet has no maps.


cdef inline bint read_fields(Cursor* cursor, Struct* out, int depth) noexcept nogil:
    cdef Cursor first, body
    cdef int64_t number, field = 0
    cdef int kind
    while take(cursor, 1, &first):
        kind = first.at[0] & 15
        if kind == STOP:
            return True
        field += first.at[0] >> 4
        if first.at[0] < 16 and not (zigzag(cursor, &field) and 0 <= field < 1 << 15):
            return False
        body.at = cursor.at
        # A field's own header holds a bool's value.
        number = 1 if kind == TRUE else 0
        if kind not in (TRUE, FALSE) and not read_value(cursor, kind, &number, depth):
            return False
        body.end = cursor.at
        if out and field < KEPT_FIELDS:
            out.numbers[field] = number
            out.bodies[field] = body
    return False


cdef inline bint read_struct(Cursor* cursor, Struct* out) noexcept nogil:
    cdef int field
    for field in range(KEPT_FIELDS):
        out.numbers[field] = -1
        out.bodies[field] = Cursor(cursor.at, cursor.at)
    return read_fields(cursor, out, 0)


cdef inline bint read_member(Struct* outer, int field, Struct* out) noexcept nogil:
    cdef Cursor body = outer.bodies[field]
    return read_struct(&body, out)
