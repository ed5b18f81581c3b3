/* The floats that C has no portable type for: IEEE half precision, bfloat16 and two of 8 bits. */
#ifndef FL_HALF_H
#define FL_HALF_H

#include "cpu.h"

/* Masks instead of branches, so that loops over it vectorise. */
FL_INLINE float fl_from_half(uint16_t half) {
    int32_t magnitude = half & 0x7fff;
    float tiny = (float)magnitude * (1.0f / 16777216.0f);
    uint32_t is_tiny = 0u - (magnitude < 0x0400), is_special = 0u - (magnitude >= 0x7c00);
    uint32_t normal = (((uint32_t)magnitude << 13) + (112u << 23)) | (is_special & 0x7f800000u);
    uint32_t bits = (fl_get_u32(&tiny, 0) & is_tiny) | (normal & ~is_tiny);
    bits |= (uint32_t)(half & 0x8000) << 16;
    return fl_get_f32(&bits, 0);
}

/* Rounds to nearest, ties to even. */
FL_INLINE uint16_t fl_to_half(double value) {
    uint64_t bits = fl_get_u64(&value, 0), magnitude = bits & ~((uint64_t)1 << 63);
    uint16_t sign = (uint16_t)(bits >> 48) & 0x8000;
    double size = fl_get_f64(&magnitude, 0);
    if (size != size) return sign | 0x7e00;
    if (size >= 65520.0) return sign | 0x7c00;
    if (size < 1.0 / 16384.0) {
        /* Adding 2**28 makes the processor round to a multiple of 2**-24, the smallest half. */
        size += 268435456.0;
        return sign | (uint16_t)fl_get_u64(&size, 0);
    }
    magnitude += ((uint64_t)1 << 41) - 1 + (magnitude >> 42 & 1);
    return sign | (uint16_t)((magnitude >> 42) - (1008 << 10));
}

/* As fl_to_half, in a form that vectorises. A NaN keeps the bits of `payload`. */
FL_INLINE uint16_t fl_single_to_half(float value, uint32_t payload) {
    uint32_t bits = fl_get_u32(&value, 0), magnitude = bits & 0x7fffffff;
    /* Adding a half makes the processor round to a multiple of 2**-24. */
    float tiny = fl_get_f32(&magnitude, 0) + 0.5f;
    uint32_t is_tiny = 0u - ((int32_t)magnitude < 0x38800000);
    uint32_t is_huge = 0u - ((int32_t)magnitude >= 0x47800000);
    uint32_t is_nan = 0u - ((int32_t)magnitude > 0x7f800000);
    uint32_t normal = ((magnitude + 0xfff + (magnitude >> 13 & 1)) >> 13) - (112u << 10);
    uint32_t half = (fl_get_u32(&tiny, 0) & is_tiny) | (normal & ~(is_tiny | is_huge));
    half |= (0x7c00 & is_huge) | ((0x200 | (magnitude >> 13 & payload)) & is_nan);
    return (uint16_t)(half | (bits >> 16 & 0x8000));
}

/* A bfloat16 is the upper half of a float. */
FL_INLINE float fl_from_bfloat(uint16_t upper) {
    uint32_t bits = (uint32_t)upper << 16;
    return fl_get_f32(&bits, 0);
}

/* Rounds to nearest, ties to even. Every NaN becomes `nan`. */
FL_INLINE uint16_t fl_to_bfloat(float value, uint32_t nan) {
    uint32_t bits = fl_get_u32(&value, 0), is_nan = 0u - ((int32_t)(bits & 0x7fffffff) > 0x7f800000);
    uint32_t rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return (uint16_t)((rounded & ~is_nan) | (nan & is_nan));
}

/* Read as a half, these bits are 256 times too small. There is no infinity, and one NaN per sign. */
FL_INLINE float fl_from_e4m3(uint8_t byte) {
    float value = fl_from_half((uint16_t)((byte & 0x80) << 8 | (byte & 0x7f) << 7)) * 256.0f;
    uint32_t bits = fl_get_u32(&value, 0) | ((0u - ((byte & 0x7f) == 0x7f)) & 0x7f800000u);
    return fl_get_f32(&bits, 0);
}

/* This is the upper byte of a half. A NaN becomes a quiet one, as it does in torch. */
FL_INLINE float fl_from_e5m2(uint8_t byte) {
    return fl_from_half((uint16_t)(byte << 8 | ((byte & 0x7f) > 0x7c) << 9));
}

#ifdef FL_X86
#ifdef _MSC_VER
static inline int fl_has_f16c(void) { return fl_cpuid_bit(1, 2, 29); }
#else
#include <cpuid.h>
/* Older compilers don't know F16C by name in __builtin_cpu_supports. */
static inline int fl_has_f16c(void) {
    unsigned a, b, c, d;
    return __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}
#endif

/* As fl_to_bfloat for eight values, none of which may be a NaN. */
FL_TARGET("avx2")
static inline __m128i fl_eight_to_bfloat(__m256 values) {
    __m256i bits = _mm256_castps_si256(values);
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    bits = _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff)), odd);
    bits = _mm256_srli_epi32(bits, 16);
    return _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1));
}
#else
static inline int fl_has_f16c(void) { return 0; }
#endif

#endif
