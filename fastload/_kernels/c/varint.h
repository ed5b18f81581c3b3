/* Decoding long runs of varints without a branch per byte. */
#ifndef FL_VARINT_H
#define FL_VARINT_H

#include "cursor.h"

/* Bytes that fl_long_varints looks at in one round. */
#define FL_VARINT_ROUND 40
/* The most bytes that either quick decoder gets at once. */
#define FL_VARINT_WINDOW 1024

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

/* Decodes varints of up to 4 bytes, which token ids are, 8 bytes at a time. Its overlapping stores
 * go to a buffer, since they are slow where the target isn't in L1. */
FL_TARGET("avx2,popcnt")
static int64_t fl_short_varints_avx2(const uint8_t **cursor, const uint8_t *end, uint8_t *out) {
    uint32_t narrow[FL_VARINT_WINDOW];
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
        _mm256_storeu_si256((__m256i *)(narrow + count), x);
        count += _mm_popcnt_u32(starts);
        starts_here = ends >> 7 & 1;
    }
    for (int64_t i = 0; i < count; i++) fl_put_u64(out, i, narrow[i]);
    /* The last varint may reach into these 8 bytes. */
    while (!starts_here) starts_here = *at++ < 0x80;
    *cursor = at;
    return count;
}

/* As fl_copy_varints, for 32 bytes or more. The last load overlaps the one before it. */
FL_TARGET("avx2,popcnt")
static int64_t fl_copy_varints_avx2(const uint8_t *at, int64_t size, uint8_t *out) {
    int64_t count = size;
    unsigned endless = 0;
    for (int64_t done = 0; done < size; done += 32) {
        int64_t start = fl_min(done, size - 32);
        __m256i bytes = _mm256_loadu_si256((const __m256i *)(at + start));
        unsigned goes_on = (unsigned)_mm256_movemask_epi8(bytes), two = goes_on & goes_on >> 1;
        _mm256_storeu_si256((__m256i *)(out + start), bytes);
        count -= _mm_popcnt_u32(goes_on >> (done - start));
        endless |= two & two >> 2 & goes_on >> 4;
    }
    /* An overlong varint has ten bytes that go on, and so five of them in one load. */
    return endless || at[size - 1] >= 0x80 ? -1 : count;
}
#endif

static int64_t (*fl_short_varints)(const uint8_t **, const uint8_t *, uint8_t *) = NULL;
static int64_t (*fl_copy_short_varints)(const uint8_t *, int64_t, uint8_t *) = NULL;

static inline void fl_choose_varints(void) {
#ifdef FL_X86
    if (!fl_simd_allowed() || !FL_HAS_AVX2) return;
    memset(fl_varint_lanes, 0x80, sizeof fl_varint_lanes);
    for (int starts = 0; starts < 256; starts++)
        for (int start = 0, next = 0; start < 8; start++)
            for (int byte = 0; byte < 4 && starts >> start & 1; byte++)
                fl_varint_lanes[starts][next++] = (uint8_t)(start + byte);
    fl_short_varints = fl_short_varints_avx2;
    fl_copy_short_varints = fl_copy_varints_avx2;
#endif
}

/* Decodes varints of up to 8 bytes while a whole round is left before `end`. */
static inline int64_t fl_long_varints(const uint8_t **cursor, const uint8_t *end, uint8_t *out) {
    int64_t count = 0;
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

/* Copies `run` to `out`, and returns how many varints it is made of, or -1 if it is malformed. */
FL_INLINE int64_t fl_copy_varints(fl_cursor run, uint8_t *out) {
    int64_t count = -1, size = fl_left(&run), at = 0, goes_on = 0;
    if (fl_copy_short_varints && size >= 32) count = fl_copy_short_varints(run.at, size, out);
    if (count >= 0) return count;
    /* `goes_on` counts the bytes since the last one that ended a varint, of which nine may come. */
    for (count = 0; at + 8 <= size; at += 8) {
        uint64_t word = fl_get_u64(run.at + at, 0), ends = ~word & FL_TOP_BITS;
        fl_put_u64(out + at, 0, word);
        if (goes_on + (ends ? fl_lowest_bit(ends) / 8 : 8) > 9) return -1;
        goes_on = ends ? fl_lowest_bit(fl_swap64(ends)) / 8 : goes_on + 8;
        count += (int64_t)((ends >> 7) * 0x0101010101010101u >> 56);
    }
    for (; at < size; at++) {
        out[at] = run.at[at];
        goes_on = out[at] < 0x80 ? 0 : goes_on + 1;
        if (goes_on > 9) return -1;
        count += !goes_on;
    }
    return goes_on ? -1 : count;
}

/* Decodes `run` into `count` int64 values. Returns whether that is just what it holds. */
static inline int fl_unpack_varints(fl_cursor run, uint8_t *out, int64_t count) {
    uint64_t value;
    for (int64_t done = 0; done < count;) {
        /* No more values come out than bytes go in. One is left for the careful reader, which
         * also takes what the quick ones stop at. */
        int64_t window = fl_min(FL_VARINT_WINDOW, fl_min(fl_left(&run), count - done - 1));
        const uint8_t *end = run.at + window;
        if (fl_short_varints && window >= 16) done += fl_short_varints(&run.at, end, out + 8 * done);
        done += fl_long_varints(&run.at, end, out + 8 * done);
        if (!fl_varint(&run, &value)) return 0;
        fl_put_u64(out, done++, value);
    }
    return !fl_left(&run);
}

#endif
