/* What the compiler and the processor offer. Every platform test for kernels lives here.
 *
 * Nothing is built with -march=native: fast paths are marked one function at a time and chosen
 * when a module is imported. FASTLOAD_SIMD=portable turns them off.
 */
#ifndef FL_CPU_H
#define FL_CPU_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "fastload's kernels assume a little-endian processor"
#endif

#if defined(_MSC_VER) && !defined(__clang__)
#include <intrin.h>
#define FL_INLINE static __forceinline
#define FL_TARGET(features)
#define FL_RESTRICT __restrict
#define fl_swap16 _byteswap_ushort
#define fl_swap32 _byteswap_ulong
#define fl_swap64 _byteswap_uint64
FL_INLINE int fl_lowest_bit(uint64_t x) {
    unsigned long bit;
    _BitScanForward64(&bit, x);
    return (int)bit;
}
#define fl_multiply_high __umulh
#else
#define FL_INLINE static inline __attribute__((always_inline))
#define FL_TARGET(features) __attribute__((target(features)))
#define FL_RESTRICT __restrict__
#define fl_swap16 __builtin_bswap16
#define fl_swap32 __builtin_bswap32
#define fl_swap64 __builtin_bswap64
#define fl_lowest_bit __builtin_ctzll
#define fl_multiply_high(a, b) ((uint64_t)(((unsigned __int128)(a) * (b)) >> 64))
#endif

#if defined(__x86_64__) || defined(_M_X64)
#define FL_X86 1
#include <immintrin.h>
#elif defined(__aarch64__)
#define FL_ARM 1
#endif

#if defined(FL_X86) && defined(_MSC_VER)
#include <intrin.h>
static inline int fl_cpuid_bit(int leaf, int word, int bit) {
    int words[4];
    __cpuidex(words, leaf, 0);
    return words[word] >> bit & 1;
}
/* AVX2 also needs an operating system that saves the wide registers. */
#define FL_HAS_AVX2 (fl_cpuid_bit(1, 2, 27) && (_xgetbv(0) & 6) == 6 && fl_cpuid_bit(7, 1, 5))
#define FL_HAS_CRC fl_cpuid_bit(1, 2, 20)
#elif defined(FL_X86)
#define FL_HAS_AVX2 __builtin_cpu_supports("avx2")
#define FL_HAS_CRC __builtin_cpu_supports("sse4.2")
#elif defined(FL_ARM) && defined(__linux__)
#include <sys/auxv.h>
#define FL_HAS_AVX2 0
#define FL_HAS_CRC (getauxval(AT_HWCAP) & HWCAP_CRC32)
#elif defined(__ARM_FEATURE_CRC32)
#define FL_HAS_AVX2 0
#define FL_HAS_CRC 1
#else
#define FL_HAS_AVX2 0
#define FL_HAS_CRC 0
#endif

#ifdef FL_X86
#define fl_prefetch(at) _mm_prefetch((const char *)(at), _MM_HINT_T1)
#elif defined(__GNUC__)
#define fl_prefetch(at) __builtin_prefetch(at, 0, 2)
#else
#define fl_prefetch(at) ((void)0)
#endif

static inline int fl_simd_allowed(void) {
    const char *choice = getenv("FASTLOAD_SIMD");
    return !choice || strcmp(choice, "portable") != 0;
}

/* Values in files sit at any address, so they are read and written through memcpy. */
#define FL_UNALIGNED(name, type) \
    FL_INLINE type fl_get_##name(const void *at, int64_t i) { \
        type value; \
        memcpy(&value, (const char *)at + i * (int64_t)sizeof value, sizeof value); \
        return value; \
    } \
    FL_INLINE void fl_put_##name(void *at, int64_t i, type value) { \
        memcpy((char *)at + i * (int64_t)sizeof value, &value, sizeof value); \
    }
FL_UNALIGNED(u8, uint8_t)
FL_UNALIGNED(i8, int8_t)
FL_UNALIGNED(u16, uint16_t)
FL_UNALIGNED(i16, int16_t)
FL_UNALIGNED(u32, uint32_t)
FL_UNALIGNED(i32, int32_t)
FL_UNALIGNED(u64, uint64_t)
FL_UNALIGNED(i64, int64_t)
FL_UNALIGNED(f32, float)
FL_UNALIGNED(f64, double)

FL_INLINE int64_t fl_min(int64_t a, int64_t b) { return a < b ? a : b; }
FL_INLINE int64_t fl_abs(int64_t a) { return a < 0 ? -a : a; }

#endif
