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

#ifdef FL_X86
/* For each pattern of starts in 8 bytes: the shuffle that gives each start its 4 bytes in a lane. */
static uint8_t fl_varint_lanes[256][32];

/* Decodes varints of up to 4 bytes, which token ids are, 8 bytes at a time. It writes up to 8
 * values past those that it counts, and so stops 16 bytes before the end. */
FL_TARGET("avx2,popcnt")
static int64_t fl_short_varints_avx2(const uint8_t **cursor, const uint8_t *end, uint8_t *out) {
    const __m256i top = _mm256_set1_epi8(-128), one = _mm256_set1_epi32(1);
    const uint8_t *at = *cursor;
    unsigned starts_here = 1;
    int64_t count = 0;
    for (; end - at >= 16; at += 8) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)at);
        unsigned ends = ~(unsigned)_mm_movemask_epi8(bytes), starts = (ends << 1 | starts_here) & 0xff;
        __m256i lanes = _mm256_loadu_si256((const __m256i *)fl_varint_lanes[starts]);
        __m256i x = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bytes), lanes);
        __m256i last = _mm256_andnot_si256(x, top);
        if (_mm256_movemask_epi8(_mm256_cmpeq_epi32(last, _mm256_setzero_si256()))) break;
        x = _mm256_and_si256(x, _mm256_xor_si256(last, _mm256_sub_epi32(last, one)));
        x = _mm256_maddubs_epi16(_mm256_set1_epi16(-0x7fff), _mm256_andnot_si256(top, x));
        x = _mm256_madd_epi16(x, _mm256_set1_epi32(0x40000001));
        _mm256_storeu_si256((__m256i *)(out + 8 * count),
                            _mm256_cvtepu32_epi64(_mm256_castsi256_si128(x)));
        _mm256_storeu_si256((__m256i *)(out + 8 * count + 32),
                            _mm256_cvtepu32_epi64(_mm256_extracti128_si256(x, 1)));
        count += _mm_popcnt_u32(starts);
        starts_here = ends >> 7 & 1;
    }
    /* The last varint may reach into these 8 bytes. */
    while (!starts_here) starts_here = *at++ < 0x80;
    *cursor = at;
    return count;
}
#endif

static int64_t (*fl_short_varints)(const uint8_t **, const uint8_t *, uint8_t *) = NULL;

static inline void fl_choose_varints(void) {
#ifdef FL_X86
    if (!fl_simd_allowed() || !FL_HAS_AVX2) return;
    memset(fl_varint_lanes, 0x80, sizeof fl_varint_lanes);
    for (int starts = 0; starts < 256; starts++)
        for (int start = 0, next = 0; start < 8; start++)
            for (int byte = 0; byte < 4 && starts >> start & 1; byte++)
                fl_varint_lanes[starts][next++] = (uint8_t)(start + byte);
    fl_short_varints = fl_short_varints_avx2;
#endif
}

/* Decodes varints of up to 8 bytes while a whole round is left before `end`, and returns how
 * many. It advances `*cursor`; the caller's careful reader takes what it stops at. */
static inline int64_t fl_unpack_varints(const uint8_t **cursor, const uint8_t *end, uint8_t *out) {
    int64_t count = fl_short_varints ? fl_short_varints(cursor, end, out) : 0;
    const uint8_t *at = *cursor;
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
