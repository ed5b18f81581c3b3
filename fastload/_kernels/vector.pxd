# Scratch bytes that grow without the GIL, for output whose size only parsing tells.

from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport realloc

from fastload._kernels.native cimport fl_put_u64


cdef struct Vector:
    uint8_t* data
    int64_t size, capacity


cdef inline bint reserve(Vector* vector, int64_t more) noexcept nogil:
    return vector.size + more < vector.capacity or grow(vector, more)


cdef inline bint grow(Vector* vector, int64_t more) noexcept nogil:
    cdef int64_t capacity = max(vector.size + more + 64, 2 * vector.capacity)
    cdef uint8_t* data = <uint8_t*>realloc(vector.data, capacity)
    if data:
        vector.data, vector.capacity = data, capacity
    return data != NULL


cdef inline bint push(Vector* vector, int64_t value) noexcept nogil:
    if not reserve(vector, 8):
        return False
    fl_put_u64(vector.data + vector.size, 0, value)
    vector.size += 8
    return True


cdef inline int64_t last(const Vector* vector) noexcept nogil:
    return (<int64_t*>(vector.data + vector.size - 8))[0]
