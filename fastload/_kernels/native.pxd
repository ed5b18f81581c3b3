# The small C helpers that several kernels use.

from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t


cdef extern from "c/half.h" nogil:
    uint16_t fl_get_u16(const void* at, int64_t i)
    uint32_t fl_get_u32(const void* at, int64_t i)
    uint64_t fl_get_u64(const void* at, int64_t i)
    void fl_put_u16(void* at, int64_t i, uint16_t value)
    void fl_put_u32(void* at, int64_t i, uint32_t value)
    void fl_put_u64(void* at, int64_t i, uint64_t value)
    void fl_put_f32(void* at, int64_t i, float value)
    void fl_put_f64(void* at, int64_t i, double value)
    uint16_t fl_to_half(double value)
    void fl_prefetch(const void* at)
    uint64_t fl_swap64(uint64_t value)
    uint64_t fl_multiply_high(uint64_t a, uint64_t b)


cdef inline uint64_t mix(uint64_t x) noexcept nogil:
    """SplitMix64's step. Shuffle orders depend on it, so it can never change."""
    x += 0x9e3779b97f4a7c15ULL
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL
    return x ^ (x >> 31)
