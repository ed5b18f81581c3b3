"""Visit the elements of any strided array in C order, to search or to fill it."""

from cpython.buffer cimport (
    PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer)
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memchr, memcpy

from fastload._kernels.native cimport (
    fl_get_u16, fl_get_u32, fl_get_u64, fl_multiply_high, fl_put_f32, fl_put_f64, fl_put_u16,
    fl_to_half, mix)

ctypedef fused word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

# A range of flat indices, taken a run along the last axis at a time.
cdef struct Walk:
    Py_buffer view
    int64_t[64] place
    char* at
    int64_t index, stop, length, stride


cdef int begin(Walk* walk, array, int flags, int64_t start, int64_t stop) except -1:
    cdef int axis
    if not 0 <= start < stop <= array.size or not array.ndim:
        raise IndexError("the range lies outside the array")
    PyObject_GetBuffer(array, &walk.view, PyBUF_STRIDES | flags)
    walk.at, walk.index, walk.stop, walk.length = <char*>walk.view.buf, start, stop, 0
    walk.stride = walk.view.strides[walk.view.ndim - 1]
    for axis in range(walk.view.ndim - 1, -1, -1):
        walk.place[axis] = start % walk.view.shape[axis]
        walk.at += walk.place[axis] * walk.view.strides[axis]
        start //= walk.view.shape[axis]
    return 0


cdef inline bint next_run(Walk* walk) noexcept nogil:
    cdef int last = walk.view.ndim - 1, axis = last
    walk.index += walk.length
    if walk.index == walk.stop:
        return False
    while walk.length:
        walk.at -= walk.place[axis] * walk.view.strides[axis]
        walk.place[axis] = 0
        axis -= 1
        if walk.place[axis] + 1 < walk.view.shape[axis]:
            walk.place[axis] += 1
            walk.at += walk.view.strides[axis]
            break
    walk.length = min(walk.view.shape[last] - walk.place[last], walk.stop - walk.index)
    return True


cdef inline bint is_zero(const char* at, word mask) noexcept nogil:
    if word is uint8_t:
        return at[0] == 0
    elif word is uint16_t:
        return fl_get_u16(at, 0) & mask == 0
    elif word is uint32_t:
        return fl_get_u32(at, 0) & mask == 0
    else:
        # Baseline x86 can't compare 64-bit lanes, so the halves are folded together.
        mask &= fl_get_u64(at, 0)
        return <uint32_t>(mask | mask >> 32) == 0


cdef inline int64_t zero_in_run(
        const char* at, int64_t n, int64_t stride, word mask) noexcept nogil:
    cdef int64_t i, start = 0
    cdef const char* found
    cdef uint32_t any_zero
    if sizeof(word) == 1 and stride == 1:
        found = <const char*>memchr(at, 0, n)
        return found - at if found else -1
    # A loop with no exit vectorises, so whole blocks are ruled out first.
    while stride == sizeof(word) and start + 256 <= n:
        any_zero = 0
        for i in range(256):
            any_zero |= is_zero(at + (start + i) * sizeof(word), mask)
        if any_zero:
            break
        start += 256
    for i in range(start, n):
        if is_zero(at + i * stride, mask):
            return i
    return -1


cdef int64_t zero_in_wide_run(Walk* walk, const uint8_t* mask) noexcept nogil:
    cdef int64_t i, k
    cdef uint8_t bits
    for i in range(walk.length):
        bits = 0
        for k in range(walk.view.itemsize):
            bits |= walk.at[i * walk.stride + k] & mask[k]
        if not bits:
            return i
    return -1


def find_zero(array, bytes mask, int64_t start, int64_t stop):
    """Return the first flat index in the range whose element has no bit of `mask`, or -1."""
    cdef const uint8_t* bits = mask
    cdef int64_t found = -1, size = len(mask)
    cdef Walk walk
    begin(&walk, array, 0, start, stop)
    with nogil:
        while found < 0 and next_run(&walk):
            if size == 1:
                found = zero_in_run[uint8_t](walk.at, walk.length, walk.stride, bits[0])
            elif size == 2:
                found = zero_in_run(walk.at, walk.length, walk.stride, fl_get_u16(bits, 0))
            elif size == 4:
                found = zero_in_run(walk.at, walk.length, walk.stride, fl_get_u32(bits, 0))
            elif size == 8:
                found = zero_in_run(walk.at, walk.length, walk.stride, fl_get_u64(bits, 0))
            else:
                found = zero_in_wide_run(&walk, bits)
    PyBuffer_Release(&walk.view)
    return found if found < 0 else walk.index + found


cdef inline uint64_t draw(uint64_t key, int64_t index) noexcept nogil:
    """Random bits that depend on an element's index alone, and not on the array's strides."""
    return mix(key + <uint64_t>index * 0x9e3779b97f4a7c15ULL)


def fill_integers(array, uint64_t seed, uint64_t low, uint64_t span, int64_t start, int64_t stop):
    """Fill the range from [low, low + span), modulo 2**64. A span of 0 means 2**64."""
    cdef uint64_t value, key = mix(seed)
    cdef int64_t i
    cdef Walk walk
    begin(&walk, array, PyBUF_WRITABLE, start, stop)
    with nogil:
        while next_run(&walk):
            for i in range(walk.length):
                value = draw(key, walk.index + i)
                value = low + (fl_multiply_high(value, span) if span else value)
                memcpy(walk.at + i * walk.stride, &value, walk.view.itemsize)
    PyBuffer_Release(&walk.view)


def fill_floats(array, uint64_t seed, double low, double high, double least, double greatest,
                int64_t start, int64_t stop):
    """Fill the range from [low, high). Rounding can't leave [least, greatest]."""
    cdef uint64_t key = mix(seed)
    cdef double share, value
    cdef int64_t i
    cdef Walk walk
    begin(&walk, array, PyBUF_WRITABLE, start, stop)
    with nogil:
        while next_run(&walk):
            for i in range(walk.length):
                share = <int64_t>(draw(key, walk.index + i) >> 11) / 9007199254740992.0
                value = min(max(low * (1 - share) + high * share, least), greatest)
                if walk.view.itemsize == 8:
                    fl_put_f64(walk.at + i * walk.stride, 0, value)
                elif walk.view.itemsize == 4:
                    fl_put_f32(walk.at + i * walk.stride, 0, <float>value)
                else:
                    fl_put_u16(walk.at + i * walk.stride, 0, fl_to_half(value))
    PyBuffer_Release(&walk.view)
