/* Writing 0, 1, 2 and so on, as the positions of a packed row need. */
#ifndef FL_RAMP_H
#define FL_RAMP_H

#include "cpu.h"

static void fl_ramp_portable(int32_t *to, int32_t n) {
    for (int32_t k = 0; k < n; k++) to[k] = k;
}

#ifdef FL_X86
#define FL_EIGHT_STEPS(first) \
    _mm256_add_epi32(_mm256_set1_epi32(first), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))

/* Stores that straddle cache lines are slow, so the first and the last overlap their neighbours. */
FL_TARGET("avx2")
static void fl_ramp_avx2(int32_t *to, int32_t n) {
    int32_t done = 8 - (int32_t)((uintptr_t)to % 32 / 4);
    __m256i steps = FL_EIGHT_STEPS(done), eight = _mm256_set1_epi32(8);
    if (n < 8) {
        fl_ramp_portable(to, n);
        return;
    }
    _mm256_storeu_si256((__m256i *)to, FL_EIGHT_STEPS(0));
    for (; done <= n - 8; done += 8, steps = _mm256_add_epi32(steps, eight)) {
        fl_prefetch(to + done + 512);
        _mm256_storeu_si256((__m256i *)(to + done), steps);
    }
    _mm256_storeu_si256((__m256i *)(to + n - 8), FL_EIGHT_STEPS(n - 8));
}
#else
#define fl_ramp_avx2 fl_ramp_portable
#endif

static void (*fl_ramp)(int32_t *, int32_t) = fl_ramp_portable;

static void fl_choose_ramp(void) {
    if (fl_simd_allowed() && FL_HAS_AVX2) fl_ramp = fl_ramp_avx2;
}

#endif
