/* Between records and columns, for the numbers of four bytes that most tables hold. */
#ifndef FL_TRANSPOSE_H
#define FL_TRANSPOSE_H

#include "copy.h"

/* Item j of from[i] becomes item i of to[j]. Every x86-64 processor has these instructions. */
FL_INLINE void fl_transpose_four(char *const to[4], const char *const from[4]) {
#ifdef FL_X86
    __m128i a = _mm_loadu_si128((const __m128i *)from[0]);
    __m128i b = _mm_loadu_si128((const __m128i *)from[1]);
    __m128i c = _mm_loadu_si128((const __m128i *)from[2]);
    __m128i d = _mm_loadu_si128((const __m128i *)from[3]);
    __m128i low_ab = _mm_unpacklo_epi32(a, b), high_ab = _mm_unpackhi_epi32(a, b);
    __m128i low_cd = _mm_unpacklo_epi32(c, d), high_cd = _mm_unpackhi_epi32(c, d);
    _mm_storeu_si128((__m128i *)to[0], _mm_unpacklo_epi64(low_ab, low_cd));
    _mm_storeu_si128((__m128i *)to[1], _mm_unpackhi_epi64(low_ab, low_cd));
    _mm_storeu_si128((__m128i *)to[2], _mm_unpacklo_epi64(high_ab, high_cd));
    _mm_storeu_si128((__m128i *)to[3], _mm_unpackhi_epi64(high_ab, high_cd));
#else
    for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++) fl_put_u32(to[j], i, fl_get_u32(from[i], j));
#endif
}

/* As `fl_pick` for four neighbouring fields, each to its own column. The rows are consecutive. */
static inline void fl_pick_four(char *const columns[4], const char *from, fl_picks picks) {
    char *a = columns[0], *b = columns[1], *c = columns[2], *d = columns[3];
    int64_t i = 0;
    for (; i + 4 <= picks.count; i += 4) {
        const int64_t *at = picks.positions + i, skip = 4 * (picks.first + i);
        const char *records[4] = {from + (picks.shift + at[0]), from + (picks.shift + at[1]),
                                  from + (picks.shift + at[2]), from + (picks.shift + at[3])};
        char *to[4] = {a + skip, b + skip, c + skip, d + skip};
        fl_transpose_four(to, records);
    }
    for (; i < picks.count; i++)
        for (int j = 0; j < 4; j++)
            fl_put_u32(columns[j], picks.first + i,
                       fl_get_u32(from + (picks.shift + picks.positions[i]), j));
}

/* The reverse: `count` rows of four columns become neighbouring fields of records. */
static inline void fl_spread_four(char *records, int64_t stride, const char *const columns[4],
                                  int64_t count) {
    const char *a = columns[0], *b = columns[1], *c = columns[2], *d = columns[3];
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
        char *first = records + i * stride;
        char *to[4] = {first, first + stride, first + 2 * stride, first + 3 * stride};
        const char *from[4] = {a + 4 * i, b + 4 * i, c + 4 * i, d + 4 * i};
        fl_transpose_four(to, from);
    }
    for (; i < count; i++)
        for (int j = 0; j < 4; j++) fl_put_u32(records + i * stride, j, fl_get_u32(columns[j], i));
}

#endif
