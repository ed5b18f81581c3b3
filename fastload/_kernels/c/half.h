/* IEEE half precision, which C has no portable type for. */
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

#endif
