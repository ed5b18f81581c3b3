/* Runs the kernels' C without Python, so that it can be tried on any processor. It checks what has
 * a simple reference, and prints digests of the rest for arm.sh to compare between builds. */
#include "check.h"

#include "c/crc32c.h"
#include "c/move.h"
#include "c/read.h"
#include "c/system.h"
#include "c/transpose.h"
#include "c/varint.h"

/* Odd, and longer than a block, so that vector loops leave tails. */
enum { RECORDS = 7, WIDTH = 201, COUNT = RECORDS * WIDTH, CHANNELS = 3 };
static const int SIZES[FL_OTHER] = {1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};

static void check_crc(void) {
    static uint8_t data[5008];
    CHECK(fl_crc32c(0, (const uint8_t *)"123456789", 9) == 0xe3069283u);
    CHECK(fl_crc32c(0, data, 32) == 0x8a9136aau);
    CHECK(fl_masked_crc32c(data, 0) == 0xa282ead8u);
    memset(data, 0xff, 32);
    CHECK(fl_crc32c(0, data, 32) == 0x62a8ab43u);
    for (size_t i = 0; i < sizeof data; i++) data[i] = (uint8_t)noise();
    for (int start = 0; start < 8; start++) {
        uint32_t crc = ~0u;
        for (int size = 0; size <= 5000; size++) {
            CHECK(fl_crc32c(0, data + start, size) == ~crc);
            crc ^= data[start + size];
            for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78u : 0);
        }
    }
}

static void check_halves(void) {
    for (int half = 0; half < 0x7c00; half++) {
        int exponent = half >> 10 ? (half >> 10) - 25 : -24;
        double value = ldexp((half & 0x3ff) + (half >> 10 ? 1024 : 0), exponent);
        double tie = value + ldexp(0.5, exponent);
        CHECK(fl_from_half((uint16_t)half) == value && fl_to_half(value) == half);
        CHECK(fl_from_half((uint16_t)(half | 0x8000)) == -value);
        CHECK(fl_to_half(-value) == (half | 0x8000) && fl_to_half(tie) == half + (half & 1));
        CHECK(fl_to_half(nextafter(tie, 0)) == half && fl_to_half(nextafter(tie, 1e9)) == half + 1);
    }
    CHECK(isinf(fl_from_half(0x7c00)) && isnan(fl_from_half(0x7c01)) && fl_to_half(NAN) == 0x7e00);
}

static void check_narrow_floats(void) {
    for (int half = 0; half < 0x7c00; half++) {
        float tie = fl_from_half((uint16_t)half) + ldexpf(0.5f, half >> 10 ? (half >> 10) - 25 : -24);
        float values[] = {fl_from_half((uint16_t)half), nextafterf(tie, 0), tie, nextafterf(tie, 1e9f)};
        for (int k = 0; k < 4; k++) CHECK(fl_single_to_half(-values[k], 0) == fl_to_half(-values[k]));
    }
    for (int bits = 0; bits < 0x7f80; bits++) {
        int exponent = bits >> 7 ? (bits >> 7) - 134 : -133;
        float value = ldexpf((float)((bits & 0x7f) + (bits >> 7 ? 128 : 0)), exponent);
        float tie = value + ldexpf(0.5f, exponent);
        CHECK(fl_from_bfloat((uint16_t)bits) == value && fl_to_bfloat(-value, 0) == (bits | 0x8000));
        CHECK(fl_to_bfloat(tie, 0) == bits + (bits & 1) && fl_to_bfloat(nextafterf(tie, 0), 0) == bits);
        CHECK(fl_to_bfloat(nextafterf(tie, INFINITY), 0) == bits + 1);
    }
    for (int byte = 0; byte < 0x7f; byte++) {
        double value = ldexp((byte & 7) + (byte >> 3 ? 8 : 0), byte >> 3 ? (byte >> 3) - 10 : -9);
        CHECK(fl_from_e4m3((uint8_t)byte) == value && fl_from_e4m3((uint8_t)(byte | 0x80)) == -value);
    }
    CHECK(isnan(fl_from_e4m3(0x7f)) && isnan(fl_from_e5m2(0x7d)) && isinf(fl_from_e5m2(0x7c)));
    CHECK(fl_from_e5m2(0xfb) == -57344 && fl_to_bfloat(NAN, 0x7fc0) == 0x7fc0);
}

/* Every 16-bit pattern, NaNs too, as it is and as the upper half of a float. */
static void cast_every_pattern(int stored, int wanted) {
    static uint32_t from[1 << 16], to[1 << 16];
    fl_recipe recipe = {stored, wanted, SIZES[stored], SIZES[wanted], 0, 0, 0, {0}, {0}, 0, 0, 0, 0,
                        0, 0, {0, 0}};
    fl_move state = {&recipe, 0, -1, {0}, 0};
    for (uint32_t i = 0; i < 1 << 16; i++)
        if (stored == FL_F32) from[i] = i << 16 | (uint32_t)(noise() % 16) << 12;
        else fl_put_u16(from, i, (uint16_t)i);
    fl_move_run(&state, (char *)to, (const char *)from, 1 << 16, 0);
    digest = 0;
    absorb(to, (size_t)SIZES[wanted] << 16);
    printf("patterns of %d to %d: %016llx\n", stored, wanted, (unsigned long long)digest);
}

static void check_varints(void) {
    static uint8_t bytes[10 * COUNT], copied[10 * COUNT];
    static uint64_t values[COUNT], decoded[COUNT];
    for (int widest = 1; widest <= 64; widest++) {
        uint8_t *end = bytes;
        fl_cursor run = {bytes, bytes};
        for (int i = 0; i < COUNT; i++) {
            int shift = 63 - (int)(noise() % (uint64_t)widest);
            uint64_t rest = values[i] = noise() >> shift;
            for (; rest > 127; rest >>= 7) *end++ = (uint8_t)(rest | 128);
            *end++ = (uint8_t)rest;
        }
        run.end = end;
        CHECK(fl_copy_varints(run, copied) == COUNT && !memcmp(bytes, copied, (size_t)(end - bytes)));
        CHECK(fl_unpack_varints(run, (uint8_t *)decoded, COUNT));
        CHECK(!memcmp(values, decoded, sizeof values));
        memset(bytes + widest, 0x80, 10);
        CHECK(fl_copy_varints(run, copied) == -1);
    }
}

/* Any bits when `wide`, else values up to 127, which every numeric type holds. No NaNs, whose
 * payloads processors may treat differently. */
static void put_value(char *at, int type, int wide, int swap) {
    uint64_t bits = wide ? noise() : noise() % 128;
    if (type == FL_BOOL) bits &= 1;
    if (type == FL_F16) bits = wide ? bits & ~(uint64_t)0x400 : fl_to_half((double)bits);
    if (type == FL_BF16) bits = wide ? bits & ~(uint64_t)0x80 : fl_to_bfloat((float)bits, 0);
    /* The small values of 8 bits are those from 8 to 112, which are all whole. */
    if (type == FL_F8_E4M3) bits = wide ? bits & ~(uint64_t)8 : 0x50 + bits % 31;
    if (type == FL_F8_E5M2) bits = wide ? bits & ~(uint64_t)4 : 0x48 + bits % 16;
    if (type == FL_F32 && wide) bits &= ~(uint64_t)0x800000;
    if (type == FL_F32 && !wide) fl_put_f32(&bits, 0, (float)bits);
    if (type == FL_F64) fl_put_f64(&bits, 0, wide ? ldexp((double)(int64_t)bits, (int)(bits % 99) - 99)
                                                  : (double)bits);
    for (int k = 0; k < SIZES[type]; k++) at[swap ? SIZES[type] - 1 - k : k] = (char)(bits >> 8 * k);
}

/* Layouts: 0 contiguous, 1 with streaming stores, 2 transposed, 3 with a check that fails. */
static void move(int stored, int wanted, int swap, int scaling, int repeat, int layout) {
    static char from[8 * COUNT + 1];
    static double to[COUNT], scale[CHANNELS + FL_BLOCK], shift[CHANNELS + FL_BLOCK];
    int64_t in = SIZES[stored], out = SIZES[wanted];
    /* C leaves a float that an integer can't hold undefined; the library checks those first. */
    int narrows = stored >= FL_F16 && wanted < FL_F16;
    fl_recipe recipe = {stored, wanted, in, out, swap ? (int)in : 0, narrows || layout == 3, narrows,
                        {0}, {0}, scaling, 255, (char *)scale, (char *)shift,
                        scaling >= FL_AFFINE32 ? CHANNELS : 0, scaling >= FL_AFFINE32 ? repeat : 0,
                        {0, 0}};
    fl_move state = {&recipe, layout == 1, -1, {0}, 0};
    fl_axis axes[2] = {{RECORDS, WIDTH * in, layout == 2 ? out : WIDTH * out, WIDTH},
                       {WIDTH, in, layout == 2 ? RECORDS * out : out, 1}};
    if (stored >= FL_F16) recipe.high.f = layout == 3 ? 100 : 127;
    else recipe.high.i = stored == FL_BOOL ? 0 : 100;
    for (int k = 0; k < CHANNELS + FL_BLOCK && scaling >= FL_AFFINE32; k++) {
        double factor = 1 / (57.3 + k % CHANNELS), term = -1.9 - k % CHANNELS;
        if (scaling == FL_AFFINE32) fl_put_f32(scale, k, (float)factor), fl_put_f32(shift, k, (float)term);
        else scale[k] = factor, shift[k] = term;
    }
    for (int i = 0; i < COUNT; i++) put_value(from + 1 + i * in, stored, !recipe.checked, swap);
    memset(to, 0, sizeof to);
    if (scaling == FL_DIVIDE) fl_split_inverse(&recipe);
    fl_move_records(&state, (char *)to, from + 1, axes, 2, RECORDS, 0);
    fl_finish_streaming();
    CHECK((state.failed >= 0) == (layout == 3));
    absorb(&state.failed, sizeof state.failed);
    if (layout == 3) absorb(&state.value, sizeof state.value);
    else absorb(to, (size_t)(COUNT * out));
}

/* Four columns become fields of records, which are then picked from the back. */
static void check_transposes(void) {
    enum { STRIDE = 21 };
    uint32_t columns[4][RECORDS], picked[4][RECORDS];
    char records[RECORDS * STRIDE], *to[4];
    const char *from[4];
    int64_t positions[RECORDS];
    for (int j = 0; j < 4; j++) {
        for (int i = 0; i < RECORDS; i++) columns[j][i] = (uint32_t)noise();
        from[j] = (const char *)columns[j];
        to[j] = (char *)picked[j];
    }
    for (int i = 0; i < RECORDS; i++) positions[i] = (RECORDS - 1 - i) * STRIDE;
    fl_picks picks = {positions, NULL, RECORDS, 1, 0};
    fl_spread_four(records + 1, STRIDE, from, RECORDS);
    fl_pick_four(to, records, picks);
    for (int j = 0; j < 4; j++)
        for (int i = 0; i < RECORDS; i++) {
            CHECK(fl_get_u32(records + 1 + i * STRIDE, j) == columns[j][i]);
            CHECK(picked[j][RECORDS - 1 - i] == columns[j][i]);
        }
}

int main(void) {
    int avx2 = fl_choose_conversion(), crc = fl_choose_crc(), moves = 0;
    printf("avx2=%d crc=%d\n", avx2, crc);
    check_crc();
    check_halves();
    check_transposes();
    check_narrow_floats();
    fl_choose_varints();
    check_varints();
    CHECK(fl_multiply_high(~(uint64_t)0, ~(uint64_t)0) == ~(uint64_t)1);
    for (int stored = FL_F16; stored < FL_OTHER; stored++)
        for (int wanted = FL_F16; wanted <= FL_BF16; wanted++)
            if (stored != FL_F64 && wanted != FL_F64) cast_every_pattern(stored, wanted);
    for (int stored = 0; stored < FL_OTHER; stored++)
        for (int wanted = 0; wanted < FL_OTHER; wanted++)
            for (int scaling = 0; scaling <= (wanted >= FL_F16 ? FL_AFFINE64 : 0); scaling++) {
                if (scaling == FL_AFFINE32 && wanted != FL_F32) continue;
                if (wanted > FL_BF16 && (wanted != stored || scaling)) continue;
                digest = 0;
                for (int swap = 0; swap <= (SIZES[stored] > 1); swap++)
                    for (int layout = 0; layout < 4; layout++, moves += 2) {
                        move(stored, wanted, swap, scaling, 1, layout);
                        move(stored, wanted, swap, scaling, WIDTH / CHANNELS, layout);
                    }
                printf("type %d to %d, scaling %d: %016llx\n", stored, wanted, scaling,
                       (unsigned long long)digest);
            }
    printf("%d moves\n", moves);
    return 0;
}
