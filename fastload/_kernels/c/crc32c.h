/* CRC-32C, with the processor's instruction on x86 and ARM, and tables elsewhere. */
#ifndef FL_CRC32C_H
#define FL_CRC32C_H

#include "cpu.h"

/* fl_crc_tables[k][b] is the effect of byte b followed by k zero bytes. */
static uint32_t fl_crc_tables[8][256];

static uint32_t fl_crc_portable(uint32_t crc, const uint8_t *data, int64_t size) {
    for (; size >= 8; data += 8, size -= 8) {
        uint64_t word = fl_get_u64(data, 0) ^ crc;
        crc = 0;
        for (int k = 0; k < 8; k++) crc ^= fl_crc_tables[7 - k][word >> 8 * k & 0xff];
    }
    for (; size; data++, size--) crc = crc >> 8 ^ fl_crc_tables[0][(crc ^ *data) & 0xff];
    return crc;
}

#if defined(FL_X86)
#define FL_CRC_TARGET FL_TARGET("sse4.2")
#define fl_crc_word(crc, word) _mm_crc32_u64(crc, word)
#define fl_crc_byte _mm_crc32_u8
#elif defined(FL_ARM) && defined(__clang__)
#define FL_CRC_TARGET FL_TARGET("crc")
#define fl_crc_word(crc, word) __builtin_arm_crc32cd((uint32_t)(crc), word)
#define fl_crc_byte __builtin_arm_crc32cb
#elif defined(FL_ARM)
#define FL_CRC_TARGET FL_TARGET("+crc")
#define fl_crc_word(crc, word) __builtin_aarch64_crc32cx((uint32_t)(crc), word)
#define fl_crc_byte __builtin_aarch64_crc32cb
#endif

/* The instruction takes three cycles but can start every cycle, so three lanes run side by side.
 * A lane's result is carried over the next one by a table of what that many zeros do to it. */
#define FL_LANE_SIZES 2
static const int64_t fl_lane_sizes[FL_LANE_SIZES] = {512, 64};
static uint32_t fl_lane_tables[FL_LANE_SIZES][4][256];

#ifdef FL_CRC_TARGET
FL_INLINE uint64_t fl_crc_over_lane(uint64_t crc, int lane) {
    return fl_lane_tables[lane][0][crc & 0xff] ^ fl_lane_tables[lane][1][crc >> 8 & 0xff] ^
           fl_lane_tables[lane][2][crc >> 16 & 0xff] ^ fl_lane_tables[lane][3][crc >> 24];
}

FL_CRC_TARGET static uint32_t fl_crc_hardware(uint32_t start, const uint8_t *data, int64_t size) {
    uint64_t crc = start;
    for (int lane = 0; lane < FL_LANE_SIZES; lane++) {
        int64_t width = fl_lane_sizes[lane];
        for (; size >= 3 * width; data += 3 * width, size -= 3 * width) {
            uint64_t second = 0, third = 0;
            for (int64_t i = 0; i < width / 8; i++) {
                /* Three short streams defeat the processor's own prefetching. */
                if (lane == 0 && i % 2 == 0) fl_prefetch(data + 3 * width + 24 * i);
                crc = fl_crc_word(crc, fl_get_u64(data, i));
                second = fl_crc_word(second, fl_get_u64(data + width, i));
                third = fl_crc_word(third, fl_get_u64(data + 2 * width, i));
            }
            crc = fl_crc_over_lane(fl_crc_over_lane(crc, lane) ^ second, lane) ^ third;
        }
    }
    for (; size >= 8; data += 8, size -= 8) crc = fl_crc_word(crc, fl_get_u64(data, 0));
    for (; size; data++, size--) crc = fl_crc_byte((uint32_t)crc, *data);
    return (uint32_t)crc;
}
#else
#define fl_crc_hardware fl_crc_portable
#endif

static uint32_t (*fl_crc_update)(uint32_t, const uint8_t *, int64_t) = fl_crc_portable;

static inline uint32_t fl_crc32c(uint32_t crc, const uint8_t *data, int64_t size) {
    return ~fl_crc_update(~crc, data, size);
}

/* TensorFlow stores this form, so that data holding its own checksum still checks well. */
static inline uint32_t fl_masked_crc32c(const uint8_t *data, int64_t size) {
    uint32_t crc = fl_crc32c(0, data, size);
    return (crc >> 15 | crc << 17) + 0xa282ead8u;
}

/* Builds the tables. Returns whether the processor's instruction is in use. */
static int fl_choose_crc(void) {
    static const uint8_t zeros[512] = {0};
    for (int k = 0; k < 8; k++)
        for (uint32_t byte = 0; byte < 256; byte++) {
            uint32_t crc = k ? fl_crc_tables[k - 1][byte] : byte;
            for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78u : 0);
            fl_crc_tables[k][byte] = crc;
        }
    if (!fl_simd_allowed() || !FL_HAS_CRC) return 0;
    for (int lane = 0; lane < FL_LANE_SIZES; lane++)
        for (int k = 0; k < 4; k++)
            for (uint32_t byte = 1; byte < 256; byte++) {
                /* A CRC is linear, so only single bits need the real computation. */
                uint32_t *table = fl_lane_tables[lane][k], rest = byte & (byte - 1);
                table[byte] = rest ? table[rest] ^ table[byte ^ rest]
                                   : fl_crc_portable(byte << 8 * k, zeros, fl_lane_sizes[lane]);
            }
    fl_crc_update = fl_crc_hardware;
    return 1;
}

#endif
