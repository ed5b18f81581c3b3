/* Draws random crops with resample.h. It checks each pixel against a filter in plain doubles, and
 * prints digests for arm.sh to compare between builds. This is a program apart from kernels.c,
 * since move.h has an fl_axis of its own. */
#include "check.h"

#include "c/png_webp.h"
#include "c/jpeg.h"
#include "c/wide.h"

enum { SOURCE = 96, RESULT = 40, CROPS = 40 };
enum { INTERLEAVED, PLANAR, GREY, PADDED, LAYOUTS };

static int64_t below(int64_t stop) { return (int64_t)(noise() % (uint64_t)stop); }

/* Some results reach past the scaled image, and so have padding. */
static fl_axis random_axis(int scales, int64_t shrink) {
    fl_axis axis = {0, 0, 0, 0, 0, shrink, FL_BILINEAR};
    axis.length = 1 + below(SOURCE * shrink);
    axis.start = below(SOURCE * shrink - axis.length + 1);
    axis.scaled = scales ? 1 + below(RESULT) : axis.length;
    axis.size = 1 + below(RESULT);
    axis.offset = below(axis.scaled) - 3;
    return axis;
}

/* The share of each source pixel in pixel i of the result. In the padding, all are zero. */
static void weigh(const fl_axis *axis, int64_t i, double *shares) {
    double pitch = (double)axis->length / axis->scaled / axis->shrink, total = 0;
    double centre = (double)axis->start / axis->shrink + (axis->offset + i + 0.5) * pitch;
    int64_t first = axis->start / axis->shrink, last = (axis->start + axis->length - 1) / axis->shrink;
    memset(shares, 0, SOURCE * sizeof *shares);
    if (axis->offset + i < 0 || axis->offset + i >= axis->scaled) return;
    for (int64_t k = first; k <= last; k++)
        total += shares[k] = fmax(0, fmax(pitch, 1) - fabs(k + 0.5 - centre));
    for (int64_t k = first; k <= last; k++) shares[k] /= total;
}

/* `drawn` holds three planes of bytes. Each of the two blends may round by half a level. */
static void check_pixels(const uint8_t *drawn, const fl_picture *picture, const fl_crop *crop) {
    static double across[RESULT][SOURCE];
    int64_t height = crop->y.size, width = crop->x.size;
    for (int64_t x = 0; x < width; x++) weigh(&crop->x, crop->flip ? width - 1 - x : x, across[x]);
    for (int64_t row = 0; row < 3 * height; row++) {
        double down[SOURCE], line[SOURCE] = {0};
        weigh(&crop->y, row % height, down);
        for (int y = 0; y < SOURCE; y++)
            for (int x = 0; x < SOURCE && down[y] != 0; x++)
                line[x] += down[y] * fl_pixel_at(picture, y, x)[row / height * picture->channel_step];
        for (int64_t x = 0; x < width; x++) {
            double wanted = 0;
            for (int k = 0; k < SOURCE; k++) wanted += across[x][k] * line[k];
            CHECK(fabs(drawn[row * width + x] - wanted) < 1.1);
        }
    }
}

/* Every kind of canvas must hold the levels of the same pixels. Returns how many there were. */
static int draw(const fl_picture *picture, const fl_crop *crop, int avx2) {
    static const float factors[9] = {0.0171f, 1e-6f, -2.1f, 0.0175f, 0, -2, 0.0174f, -1e-7f, -1.8f};
    static fl_scratch scratch[2];
    static uint8_t bytes[3 * 256], plain[3 * RESULT * RESULT];
    static char table[3 * 256 * 8], drawn[3 * RESULT * RESULT * 8];
    static float floats[3 * 256];
    const struct { int64_t size; const void *levels; const float *factors; } kinds[] = {
        {1, bytes, 0}, {4, floats, factors}, {1, table, 0}, {2, table, 0}, {4, table, 0}, {8, table, 0}};
    int64_t width = crop->x.size, area = crop->y.size * width;
    fl_canvas canvas = {(char *)plain, width, 1, area, 3, 1, (const char *)bytes, 0, 1};
    int count = 0;
    for (size_t i = 0; i < sizeof table; i++) table[i] = (char)noise();
    for (int i = 0; i < 3 * 256; i++) {
        const float *by = factors + i / 256 * 3;
        bytes[i] = (uint8_t)i;
        floats[i] = bytes[i] * by[0] + (bytes[i] * by[1] + by[2]);
    }
    CHECK(fl_resample(&canvas, picture, crop, scratch, avx2));
    check_pixels(plain, picture, crop);
    absorb(plain, (size_t)(3 * area));
    for (size_t kind = 0; kind < sizeof kinds / sizeof *kinds; kind++)
        for (int layout = INTERLEAVED; layout <= GREY; layout++, count++) {
            int64_t size = kinds[kind].size, step = layout == INTERLEAVED ? 3 * size : size;
            canvas = (fl_canvas){drawn, width * step, step, layout == INTERLEAVED ? size : area * size,
                                 layout == GREY ? 1 : 3, size, kinds[kind].levels,
                                 kinds[kind].factors, kinds[kind].levels == bytes};
            CHECK(fl_resample(&canvas, picture, crop, scratch, avx2));
            for (int64_t c = 0; c < canvas.channels; c++)
                for (int64_t i = 0; i < area; i++) {
                    int grey = (plain[i] * 19595 + plain[area + i] * 38470 +
                                plain[2 * area + i] * 7471 + 0x8000) >> 16;
                    int level = layout == GREY ? grey : plain[c * area + i];
                    CHECK(!memcmp(drawn + c * canvas.channel_step + i * step,
                                  canvas.levels + (256 * c + level) * size, (size_t)size));
                }
        }
    return count;
}

/* The Python tests compare these with Pillow. Here the builds need only agree with each other. */
static void draw_with_each_filter(const fl_picture *picture, fl_crop crop, int avx2) {
    static fl_scratch scratch[2];
    static uint16_t levels[3 << 16], drawn[3 * RESULT * RESULT];
    static uint8_t wide[2 * SOURCE * SOURCE];
    const fl_picture deep = {wide, 0, 0, 2 * SOURCE, 2, 0};
    int64_t width = crop.x.size, area = crop.y.size * width;
    fl_canvas canvas = {(char *)drawn, 2 * width, 2, 2 * area, 3, 2, (const char *)levels, 0, 0};
    for (int i = 0; i < 3 << 16; i++) levels[i] = (uint16_t)i;
    memcpy(wide, picture->data, sizeof wide);
    for (int filter = FL_BILINEAR; filter <= FL_NEAREST; filter++) {
        crop.y.filter = crop.x.filter = filter;
        fl_picture turned = fl_turned(*picture, 1 + (int)below(8), SOURCE, SOURCE);
        CHECK(fl_resample(&canvas, &turned, &crop, scratch, avx2));
        absorb(drawn, (size_t)(6 * area));
        CHECK(fl_resample_deep(&canvas, &deep, &crop, scratch));
        absorb(drawn, (size_t)(6 * area));
    }
    CHECK(fl_pick_ids(&canvas, picture, &crop, "ab", scratch));
    absorb(drawn, (size_t)(2 * area));
}

int main(void) {
    static uint8_t pixels[4 * SOURCE * SOURCE];
    const fl_picture pictures[LAYOUTS] = {
        [INTERLEAVED] = {pixels, 0, 0, 3 * SOURCE, 3, 1},
        [PLANAR] = {pixels, 0, 0, SOURCE, 1, SOURCE * SOURCE},
        [GREY] = {pixels, 0, 0, SOURCE, 1, 0},
        [PADDED] = {pixels, 0, 0, 4 * SOURCE, 4, 1},
    };
    int avx2 = fl_resample_can_use_avx2(), count = 0;
    printf("avx2=%d\n", avx2);
    for (size_t i = 0; i < sizeof pixels; i++) pixels[i] = (uint8_t)noise();
    for (int layout = 0; layout < LAYOUTS; layout++) {
        digest = 0;
        for (int i = 0; i < CROPS; i++) {
            int scales = i % 4 != 0;
            fl_crop crop;
            /* A decoder shrinks only an image that is to be scaled down. */
            crop.y = random_axis(scales, i % 4 == 3 ? 2 : 1);
            crop.x = random_axis(scales, crop.y.shrink);
            if (crop.y.shrink > 1 && crop.y.length == crop.y.scaled) continue;
            crop.flip = (int)below(2);
            count += draw(pictures + layout, &crop, avx2);
            if (crop.y.shrink == 1) draw_with_each_filter(pictures + layout, crop, avx2);
        }
        printf("pictures of layout %d: %016llx\n", layout, (unsigned long long)digest);
    }
    printf("%d images\n", count);
    return 0;
}
