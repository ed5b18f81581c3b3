/* Swapping, checking, casting and scaling one contiguous block of numbers.
 *
 * The steps are plain loops that the compiler vectorises, built once for the baseline processor
 * and once for AVX2. Both give the same bits, provided that multiplies and adds are never fused.
 */
#ifndef FL_CONVERT_H
#define FL_CONVERT_H

#include <math.h>

#include "cpu.h"
#include "half.h"
#include "types.h"

/* Elements per block: few enough that every step finds the last one's output in L1. */
#define FL_BLOCK 1024

typedef struct {
    const char *scale, *shift;
    int per_element;
} fl_factors;

#define FL_EACH(statement) for (int64_t i = 0; i < n; i++) { statement; }

FL_INLINE void fl_swap(char *FL_RESTRICT to, const char *FL_RESTRICT from, int64_t n, int width) {
    switch (width) {
    case 2: FL_EACH(fl_put_u16(to, i, fl_swap16(fl_get_u16(from, i)))) break;
    case 4: FL_EACH(fl_put_u32(to, i, fl_swap32(fl_get_u32(from, i)))) break;
    case 8: FL_EACH(fl_put_u64(to, i, fl_swap64(fl_get_u64(from, i)))) break;
    default: FL_EACH(for (int k = 0; k < width; k++) to[i * width + k] = from[(i + 1) * width - 1 - k])
    }
}

/* Widening to one of five types first takes 65 casting loops instead of 195. */
FL_INLINE int fl_widen(char *FL_RESTRICT to, const char *FL_RESTRICT from, int64_t n, int type) {
    switch (type) {
    case FL_BOOL: FL_EACH(fl_put_i32(to, i, from[i] != 0)) return FL_I32;
    case FL_U8: FL_EACH(fl_put_i32(to, i, fl_get_u8(from, i))) return FL_I32;
    case FL_I8: FL_EACH(fl_put_i32(to, i, fl_get_i8(from, i))) return FL_I32;
    case FL_U16: FL_EACH(fl_put_i32(to, i, fl_get_u16(from, i))) return FL_I32;
    case FL_I16: FL_EACH(fl_put_i32(to, i, fl_get_i16(from, i))) return FL_I32;
    case FL_U32: FL_EACH(fl_put_i64(to, i, fl_get_u32(from, i))) return FL_I64;
    case FL_F16: FL_EACH(fl_put_f32(to, i, fl_from_half(fl_get_u16(from, i)))) return FL_F32;
    case FL_BF16: FL_EACH(fl_put_f32(to, i, fl_from_bfloat(fl_get_u16(from, i)))) return FL_F32;
    case FL_F8_E4M3: FL_EACH(fl_put_f32(to, i, fl_from_e4m3(fl_get_u8(from, i)))) return FL_F32;
    case FL_F8_E5M2: FL_EACH(fl_put_f32(to, i, fl_from_e5m2(fl_get_u8(from, i)))) return FL_F32;
    default: return type;
    }
}

/* The first loop has no exit, so it vectorises; the second runs only after a failure. */
#define FL_FIND(name, type, member, fails) { \
    type low = (type)recipe->low.member, high = (type)recipe->high.member, x; \
    int any = 0; \
    FL_EACH(x = fl_get_##name(from, i); any |= (fails)) \
    if (any) FL_EACH(x = fl_get_##name(from, i); if (fails) { value->member = x; return i; }) \
    return -1; \
}
#define FL_OUTSIDE ((x >= low) & (x <= high)) ^ 1

/* Returns the place of the first value that fails the recipe's check, or -1. */
FL_INLINE int64_t fl_check(const fl_recipe *recipe, const char *from, int64_t n, int type,
                           fl_number *value) {
    switch (type) {
    case FL_I32: FL_FIND(i32, int32_t, i, FL_OUTSIDE)
    case FL_I64: FL_FIND(i64, int64_t, i, FL_OUTSIDE)
    case FL_U64: FL_FIND(u64, uint64_t, u, FL_OUTSIDE)
    case FL_F32:
        if (recipe->whole) FL_FIND(f32, double, f, (FL_OUTSIDE) | (x != trunc(x)))
        FL_FIND(f32, float, f, FL_OUTSIDE)
    default:
        if (recipe->whole) FL_FIND(f64, double, f, (FL_OUTSIDE) | (x != trunc(x)))
        FL_FIND(f64, double, f, FL_OUTSIDE)
    }
}

#define FL_CAST_FROM(name) switch (wanted) { \
    case FL_BOOL: \
    case FL_U8: FL_EACH(fl_put_u8(to, i, (uint8_t)fl_get_##name(from, i))) break; \
    case FL_I8: FL_EACH(fl_put_i8(to, i, (int8_t)fl_get_##name(from, i))) break; \
    case FL_U16: FL_EACH(fl_put_u16(to, i, (uint16_t)fl_get_##name(from, i))) break; \
    case FL_I16: FL_EACH(fl_put_i16(to, i, (int16_t)fl_get_##name(from, i))) break; \
    case FL_U32: FL_EACH(fl_put_u32(to, i, (uint32_t)fl_get_##name(from, i))) break; \
    case FL_I32: FL_EACH(fl_put_i32(to, i, (int32_t)fl_get_##name(from, i))) break; \
    case FL_U64: FL_EACH(fl_put_u64(to, i, (uint64_t)fl_get_##name(from, i))) break; \
    case FL_I64: FL_EACH(fl_put_i64(to, i, (int64_t)fl_get_##name(from, i))) break; \
    case FL_F16: FL_EACH(fl_put_u16(to, i, fl_to_half((double)fl_get_##name(from, i)))) break; \
    case FL_F32: FL_EACH(fl_put_f32(to, i, (float)fl_get_##name(from, i))) break; \
    case FL_F64: FL_EACH(fl_put_f64(to, i, (double)fl_get_##name(from, i))) break; \
    case FL_BF16: FL_EACH(fl_put_u16(to, i, fl_to_bfloat((float)fl_get_##name(from, i), nan))) break; \
}

/* Casts values of `type`, which were `stored` before they were widened.
 *
 * The bits are torch's. It reaches bfloat16 by way of float32, so wider values are rounded twice,
 * and the NaN that it gives on x86-64 depends on the stored type. The one difference is that a
 * float32 or float64 NaN loses its payload on the way to float16. */
FL_INLINE void fl_cast(char *FL_RESTRICT to, int wanted, const char *FL_RESTRICT from, int type,
                       int64_t n, int stored) {
    uint32_t nan = stored == FL_F32 || stored == FL_F64 ? 0xffff : 0x7fc0;
    uint32_t payload = stored == FL_F32 ? 0 : 0x1ff;
    if (type == FL_F32 && wanted == FL_F16) {
        FL_EACH(fl_put_u16(to, i, fl_single_to_half(fl_get_f32(from, i), payload)))
        return;
    }
    switch (type) {
    case FL_I32: FL_CAST_FROM(i32) break;
    case FL_I64: FL_CAST_FROM(i64) break;
    case FL_U64: FL_CAST_FROM(u64) break;
    case FL_F32: FL_CAST_FROM(f32) break;
    default: FL_CAST_FROM(f64)
    }
}

/* A true division in the result's type, since a reciprocal would differ from numpy's bits. */
FL_INLINE void fl_divide(char *x, int type, int64_t n, double divisor) {
    float single = (float)divisor;
    switch (type) {
    case FL_F16: FL_EACH(fl_put_u16(x, i, fl_to_half(fl_from_half(fl_get_u16(x, i)) / single))) break;
    case FL_F32: FL_EACH(fl_put_f32(x, i, fl_get_f32(x, i) / single)) break;
    case FL_F64: FL_EACH(fl_put_f64(x, i, fl_get_f64(x, i) / divisor)) break;
    case FL_BF16:
        FL_EACH(fl_put_u16(x, i, fl_to_bfloat(fl_from_bfloat(fl_get_u16(x, i)) / single, 0x7fc0)))
    }
}

/* Two multiplies by parts of the inverse are quicker than a division. They are used only if they
 * give the division's very bits for all 256 bytes, as they do for 255. */
static inline void fl_split_inverse(fl_recipe *recipe) {
    float divisor = (float)recipe->divisor, high = 1 / divisor, low;
    fl_put_u32(&high, 0, fl_get_u32(&high, 0) & ~0xffu);
    low = (float)(1 / recipe->divisor - high);
    for (int byte = 0; byte < 256; byte++) {
        float quick = (float)byte * high + (float)byte * low, exact = (float)byte / divisor;
        if (fl_get_u32(&quick, 0) != fl_get_u32(&exact, 0)) return;
    }
    recipe->inverse[0] = high;
    recipe->inverse[1] = low;
}

#define FL_AFFINE(name, type, x) { \
    type scale = fl_get_##name(by.scale, 0), shift = fl_get_##name(by.shift, 0); \
    if (by.per_element) \
        FL_EACH(fl_put_##name(x, i, fl_get_##name(x, i) * fl_get_##name(by.scale, i) + \
                                        fl_get_##name(by.shift, i))) \
    else \
        FL_EACH(fl_put_##name(x, i, fl_get_##name(x, i) * scale + shift)) \
}

/* Converts n <= FL_BLOCK elements; `to` may be NULL, to check only. Returns as fl_check does. */
FL_INLINE int64_t fl_steps(const fl_recipe *recipe, char *to, const char *from, int64_t n,
                           fl_factors by, fl_number *value) {
    double first[FL_BLOCK], second[FL_BLOCK];
    char *narrow = (char *)first, *wide = (char *)second;
    int type, only_swaps = recipe->stored == recipe->wanted && !recipe->scaling;
    if (recipe->swap) {
        char *swapped = only_swaps && to ? to : narrow;
        fl_swap(swapped, from, n * recipe->stored_size / recipe->swap, recipe->swap);
        from = swapped;
    } else if (only_swaps && to) {
        memcpy(to, from, (size_t)(n * recipe->stored_size));
    }
    if (only_swaps && !recipe->checked) return -1;

    type = fl_widen(wide, from, n, recipe->stored);
    if (type != recipe->stored) from = wide;
    if (recipe->checked) {
        int64_t failed = fl_check(recipe, from, n, type, value);
        if (failed >= 0) return failed;
    }
    if (only_swaps || !to) return -1;

    /* Scaling in double precision takes two casts. The loop keeps one copy of their code. */
    for (int detour = recipe->scaling == FL_AFFINE64; detour >= 0; detour--) {
        char *target = !detour ? to : from == wide ? narrow : wide;
        fl_cast(target, detour ? FL_F64 : recipe->wanted, from, type, n, recipe->stored);
        if (detour) FL_AFFINE(f64, double, target)
        from = target;
        type = FL_F64;
    }
    if (recipe->scaling == FL_DIVIDE) fl_divide(to, recipe->wanted, n, recipe->divisor);
    if (recipe->scaling == FL_AFFINE32) FL_AFFINE(f32, float, to)
    return -1;
}

FL_INLINE void fl_prefetch_block(const char *from, int64_t size, int64_t ahead) {
    for (int64_t line = 0; ahead && line < size; line += 64) fl_prefetch(from + ahead + line);
}

/* `ahead` is how far from `from` the next record lies, or 0 if that needs no prefetching. */
static int64_t fl_convert_portable(const fl_recipe *recipe, char *to, const char *from, int64_t n,
                                   fl_factors by, int stream, int64_t ahead, fl_number *value) {
    (void)stream;
    fl_prefetch_block(from, n * recipe->stored_size, ahead);
    return fl_steps(recipe, to, from, n, by, value);
}

static int fl_uses_f16c;

#ifdef FL_X86
#define FL_EIGHT_PIXELS(store, result) { \
    __m128i bytes = _mm_loadl_epi64((const __m128i *)(from + done)); \
    __m256 x = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(bytes)), y = (result); \
    float *at = (float *)(to + 4 * done); \
    store; \
}
/* One prefetch for each line read: a burst of them would stall until memory had answered. */
#define FL_PIXELS(store, result) \
    while (done + 64 <= n) { \
        fl_prefetch(from + done + ahead); \
        for (k = 0; k < 8; k++, done += 8) FL_EIGHT_PIXELS(store, result) \
    } \
    for (; done + 8 <= n; done += 8) FL_EIGHT_PIXELS(store, result)
/* numpy aligns large arrays to 16 bytes only, so streaming goes half a register at a time. */
#define FL_STREAM \
    _mm_stream_ps(at, _mm256_castps256_ps128(y)); _mm_stream_ps(at + 4, _mm256_extractf128_ps(y, 1))
#define FL_STORE _mm256_storeu_ps(at, y); if (k % 2 == 0) _mm_prefetch((const char *)at + 2048, _MM_HINT_T0)
/* Stores that straddle cache lines are slow, so the first and the last overlap their neighbours. */
#define FL_SCALE_PIXELS(result) \
    if (stream && (uintptr_t)to % 16 == 0) { \
        FL_PIXELS(FL_STREAM, result) \
    } else if (n >= 8) { \
        FL_EIGHT_PIXELS(FL_STORE, result) \
        done = 8 - (int64_t)((uintptr_t)to % 32 / 4); \
        FL_PIXELS(FL_STORE, result) \
        done = n - 8; \
        FL_PIXELS(FL_STORE, result) \
    }
#define FL_TABLE(table) _mm256_loadu_ps((const float *)(table) + done)

/* uint8 to float32 is what images need, so its steps are fused. Returns the elements done. */
FL_TARGET("avx2")
static int64_t fl_pixels_avx2(const fl_recipe *recipe, char *to, const char *from, int64_t n,
                              fl_factors by, int stream, int64_t ahead) {
    int64_t done = 0;
    int k = 0;
    if (recipe->scaling == FL_UNSCALED) {
        FL_SCALE_PIXELS(x)
    } else if (recipe->scaling == FL_DIVIDE && recipe->inverse[0]) {
        __m256 high = _mm256_set1_ps(recipe->inverse[0]), low = _mm256_set1_ps(recipe->inverse[1]);
        FL_SCALE_PIXELS(_mm256_add_ps(_mm256_mul_ps(x, high), _mm256_mul_ps(x, low)))
    } else if (recipe->scaling == FL_DIVIDE) {
        __m256 divisor = _mm256_set1_ps((float)recipe->divisor);
        FL_SCALE_PIXELS(_mm256_div_ps(x, divisor))
    } else if (recipe->scaling == FL_AFFINE32 && by.per_element) {
        FL_SCALE_PIXELS(_mm256_add_ps(_mm256_mul_ps(x, FL_TABLE(by.scale)), FL_TABLE(by.shift)))
    } else if (recipe->scaling == FL_AFFINE32) {
        __m256 scale = _mm256_set1_ps(fl_get_f32(by.scale, 0));
        __m256 shift = _mm256_set1_ps(fl_get_f32(by.shift, 0));
        FL_SCALE_PIXELS(_mm256_add_ps(_mm256_mul_ps(x, scale), shift))
    }
    return done;
}

#define FL_FOUR_TOKENS(i) _mm256_storeu_si256( \
    (__m256i *)(to + 8 * (i)), _mm256_cvtepu16_epi64(_mm_loadl_epi64((const __m128i *)(from + 2 * (i)))))

/* uint16 to int64 is what tokens need. As with pixels, the first and the last store overlap. */
FL_TARGET("avx2")
static void fl_tokens_avx2(char *to, const char *from, int64_t n, int64_t ahead) {
    int64_t done = 4 - (int64_t)((uintptr_t)to % 32 / 8);
    FL_FOUR_TOKENS(0);
    for (; done + 32 <= n; done += 32) {
        fl_prefetch(from + 2 * done + ahead);
        for (int k = 0; k < 32; k += 8) {
            fl_prefetch(to + 8 * (done + k) + 4096);
            FL_FOUR_TOKENS(done + k);
            FL_FOUR_TOKENS(done + k + 4);
        }
    }
    fl_prefetch(from + 2 * done + ahead);
    for (; done + 4 <= n; done += 4) FL_FOUR_TOKENS(done);
    FL_FOUR_TOKENS(n - 4);
}

#define FL_EIGHT_HALVES(i) _mm_loadu_si128((const __m128i *)(from + 2 * (i)))
#define FL_LOAD_F32(i) _mm256_loadu_ps((const float *)(from + 4 * (i)))
#define FL_LOAD_F16(i) _mm256_cvtph_ps(FL_EIGHT_HALVES(i))
#define FL_LOAD_BF16(i) \
    _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(FL_EIGHT_HALVES(i)), 16))
#define FL_STORE_HALVES(halves) \
    if (stream) _mm_stream_si128((__m128i *)(to + 2 * done), halves); \
    else _mm_storeu_si128((__m128i *)(to + 2 * done), halves)
#define FL_STORE_F16 FL_STORE_HALVES(_mm256_cvtps_ph(y, _MM_FROUND_TO_NEAREST_INT))
#define FL_STORE_BF16 FL_STORE_HALVES(fl_eight_to_bfloat(y))
#define FL_STORE_F32 \
    float *at = (float *)(to + 4 * done); \
    if (stream) { FL_STREAM; } else _mm256_storeu_ps(at, y)
#define FL_WEIGHTS(source, target) \
    if (recipe->stored == FL_##source && recipe->wanted == FL_##target) \
        while (done + 16 <= n) { \
            __m256 y = FL_LOAD_##source(done), next = FL_LOAD_##source(done + 8); \
            if (_mm256_movemask_ps(_mm256_cmp_ps(y, next, _CMP_UNORD_Q))) break; \
            fl_prefetch(from + size * done + ahead); \
            { FL_STORE_##target; } \
            y = next, done += 8; \
            { FL_STORE_##target; } \
            done += 8; \
        }

/* Casts among float32, float16 and bfloat16, as a model's weights need. Returns the elements done.
 * It stops short of a NaN, so that the plain steps alone decide what becomes of one. */
FL_TARGET("avx2,f16c")
static int64_t fl_weights_avx2(const fl_recipe *recipe, char *to, const char *from, int64_t n,
                               int stream, int64_t ahead) {
    int64_t done = 0, size = recipe->stored_size;
    stream = stream && (uintptr_t)to % 16 == 0;
    /* The processor's own prefetching stops at the end of each page. */
    if (!ahead) ahead = 2048;
    FL_WEIGHTS(F32, BF16)
    FL_WEIGHTS(F32, F16)
    FL_WEIGHTS(F16, F32)
    FL_WEIGHTS(F16, BF16)
    FL_WEIGHTS(BF16, F32)
    FL_WEIGHTS(BF16, F16)
    return done;
}

FL_TARGET("avx2")
static int64_t fl_convert_avx2(const fl_recipe *recipe, char *to, const char *from, int64_t n,
                               fl_factors by, int stream, int64_t ahead, fl_number *value) {
    if (recipe->stored == FL_U8 && recipe->wanted == FL_F32 && !recipe->checked && to) {
        int64_t done = fl_pixels_avx2(recipe, to, from, n, by, stream, ahead);
        if (done == n) return -1;
        if (by.per_element) {
            by.scale += 4 * done;
            by.shift += 4 * done;
        }
        to += 4 * done;
        from += done;
        n -= done;
    }
    if (recipe->stored == FL_U16 && recipe->wanted == FL_I64 && !recipe->swap && !recipe->checked &&
        to && n >= 4) {
        fl_tokens_avx2(to, from, n, ahead);
        return -1;
    }
    if (fl_uses_f16c && recipe->stored >= FL_F16 && to &&
        !(recipe->swap | recipe->checked | recipe->scaling)) {
        int64_t done = fl_weights_avx2(recipe, to, from, n, stream, ahead);
        if (done == n) return -1;
        to += done * recipe->wanted_size;
        from += done * recipe->stored_size;
        n -= done;
    }
    fl_prefetch_block(from, n * recipe->stored_size, ahead);
    return fl_steps(recipe, to, from, n, by, value);
}
#else
#define fl_convert_avx2 fl_convert_portable
#endif

static int64_t (*fl_convert)(const fl_recipe *, char *, const char *, int64_t, fl_factors, int,
                             int64_t, fl_number *) = fl_convert_portable;

/* Returns whether the AVX2 path is in use. */
static int fl_choose_conversion(void) {
    int avx2 = fl_simd_allowed() && FL_HAS_AVX2;
    if (avx2) fl_convert = fl_convert_avx2;
    fl_uses_f16c = avx2 && fl_has_f16c();
    return avx2;
}

#endif
