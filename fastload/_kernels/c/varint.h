/* Decoding long runs of varints without a branch per byte. */
#ifndef FL_VARINT_H
#define FL_VARINT_H

#include "cpu.h"

/* Bytes that fl_unpack_varints looks at in one round. */
#define FL_VARINT_ROUND 40

#define FL_TOP_BITS 0x8080808080808080u

/* Joins the low seven bits of each byte. */
FL_INLINE uint64_t fl_squeeze(uint64_t word) {
    word = (word & 0x007f007f007f007fu) | (word & 0x7f007f007f007f00u) >> 1;
    word = (word & 0x00003fff00003fffu) | (word & 0x3fff00003fff0000u) >> 2;
    return (word & 0x000000000fffffffu) | (word & 0x0fffffff00000000u) >> 4;
}

/* Decodes `size` bytes that end at `end`, if they are one varint of up to 8 bytes. The 8 bytes
 * before `end` must be readable. */
FL_INLINE int fl_lone_varint(const uint8_t *end, int64_t size, uint64_t *value) {
    int unused = (int)(64 - 8 * size) & 63;
    uint64_t word = fl_get_u64(end - 8, 0) >> unused;
    *value = fl_squeeze(word);
    return (uint64_t)(size - 1) < 8 && (word & FL_TOP_BITS) == FL_TOP_BITS >> 8 >> unused;
}

/* One bit for each of 32 bytes that ends a varint. The multiply gathers a word's top bits. */
FL_INLINE uint64_t fl_varint_ends(const uint8_t *at) {
    uint64_t ends = 0;
    for (int k = 0; k < 4; k++)
        ends |= ((~fl_get_u64(at, k) & FL_TOP_BITS) * 0x0002040810204081u >> 56) << 8 * k;
    return ends;
}

/* Decodes varints of up to 8 bytes while a whole round is left before `end`, and returns how
 * many. It advances `*cursor`; the caller's careful reader takes what it stops at. */
static inline int64_t fl_unpack_varints(const uint8_t **cursor, const uint8_t *end, uint8_t *out) {
    const uint8_t *at = *cursor;
    int64_t count = 0;
    while (end - at >= FL_VARINT_ROUND) {
        int start = 0;
        for (uint64_t ends = fl_varint_ends(at); ends; ends &= ends - 1) {
            int stop = fl_lowest_bit(ends) + 1;
            uint64_t word = fl_get_u64(at + start, 0), last;
            if (stop - start > 8) break;
            /* Subtracting 1 flips every bit up to the first clear top bit, and so masks the rest. */
            last = ~word & FL_TOP_BITS;
            fl_put_u64(out, count++, fl_squeeze(word & (last ^ (last - 1))));
            start = stop;
        }
        if (!start) break;
        at += start;
    }
    *cursor = at;
    return count;
}

#endif
