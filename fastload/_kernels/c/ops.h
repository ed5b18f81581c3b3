/* Changes to the pixels of a uint8 image, which is small enough to stay in the cache.
 *
 * Each has the meaning that torchvision gives it, and rounds as Pillow does. They are plain loops
 * over planes, which the compiler vectorises once for AVX2 and once for any processor. Floats are
 * only added and multiplied, in a fixed order, so both copies give the same bits.
 */
#ifndef FL_OPS_H
#define FL_OPS_H

#include <math.h>

#include "cpu.h"

#define FL_MOST_SIGMA 100
/* A blur reaches three standard deviations to each side. */
#define FL_MOST_BLUR_RADIUS (3 * FL_MOST_SIGMA)

/* An image with the axes (channel, row, column) and 1 or 3 channels. A change that can't work in
 * place writes to `spare`, which then trades places with `pixels`. */
typedef struct {
    uint8_t *pixels, *spare;
    float *lines;
    int64_t channels, height, width;
} fl_planes;

/* The comments say what a change's `amount` is. */
typedef enum {
    FL_BRIGHTNESS, /* a factor, like the next three, where 1 changes nothing */
    FL_CONTRAST,
    FL_SATURATION,
    FL_SHARPNESS,
    FL_HUE,       /* turns of the colour wheel, from -0.5 to 0.5 */
    FL_BLUR,      /* the standard deviation, in pixels */
    FL_POSTERIZE, /* the bits to keep */
    FL_SOLARIZE,  /* the least level to invert */
    FL_AUTOCONTRAST,
    FL_EQUALIZE,
    FL_SHEAR_X, /* a slope */
    FL_SHEAR_Y,
    FL_TRANSLATE_X, /* whole pixels */
    FL_TRANSLATE_Y,
    FL_ROTATE /* degrees, anticlockwise */
} fl_change;

/* The bytes of one image, rounded up so that what follows it is aligned. */
FL_INLINE int64_t fl_image_size(int64_t channels, int64_t height, int64_t width) {
    return (channels * height * width + 63) & ~(int64_t)63;
}

static inline int64_t fl_planes_size(int64_t channels, int64_t height, int64_t width) {
    return 2 * fl_image_size(channels, height, width) + 8 * (width + FL_MOST_BLUR_RADIUS);
}

/* `memory` has fl_planes_size bytes, and starts with the pixels. */
static inline fl_planes fl_planes_in(uint8_t *memory, int64_t channels, int64_t height,
                                     int64_t width) {
    int64_t size = fl_image_size(channels, height, width);
    float *lines = (float *)(memory + 2 * size);
    fl_planes image = {memory, memory + size, lines, channels, height, width};
    return image;
}

FL_INLINE void fl_take_spare(fl_planes *image) {
    uint8_t *old = image->pixels;
    image->pixels = image->spare;
    image->spare = old;
}

/* Colours. `n` counts the bytes of one plane, or of all where the channels are treated alike. */

/* Goes `factor` of the way from a dull level to the pixel's own, and may go beyond it. */
FL_INLINE uint8_t fl_enhance(int32_t dull, int32_t level, float factor) {
    int32_t result = (int32_t)((float)dull + factor * (float)(level - dull));
    result = result < 0 ? 0 : result;
    return (uint8_t)(result > 255 ? 255 : result);
}

FL_INLINE int32_t fl_luma(int32_t red, int32_t green, int32_t blue) {
    return (red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16;
}

FL_INLINE void fl_enhance_all(uint8_t *pixels, int64_t n, int32_t dull, float factor) {
    for (int64_t i = 0; i < n; i++) pixels[i] = fl_enhance(dull, pixels[i], factor);
}

/* `next` is the step between channels, which is 0 for grey. */
FL_INLINE int32_t fl_mean_luma(const uint8_t *pixels, int64_t n, int64_t next) {
    int64_t total = 0;
    /* Sums of 32 bits vectorise better, and this many pixels can't overflow one. */
    for (int64_t start = 0; start < n; start += 65536) {
        int32_t sum = 0;
        for (int64_t i = start, stop = fl_min(n, start + 65536); i < stop; i++)
            sum += fl_luma(pixels[i], pixels[next + i], pixels[2 * next + i]);
        total += sum;
    }
    return (int32_t)((2 * total + n) / (2 * n));
}

FL_INLINE void fl_saturate(uint8_t *FL_RESTRICT red, uint8_t *FL_RESTRICT green,
                           uint8_t *FL_RESTRICT blue, int64_t n, float factor) {
    for (int64_t i = 0; i < n; i++) {
        int32_t grey = fl_luma(red[i], green[i], blue[i]);
        red[i] = fl_enhance(grey, red[i], factor);
        green[i] = fl_enhance(grey, green[i], factor);
        blue[i] = fl_enhance(grey, blue[i], factor);
    }
}

FL_INLINE int16_t fl_least(int16_t a, int16_t b) { return a < b ? a : b; }
FL_INLINE int16_t fl_greatest(int16_t a, int16_t b) { return a > b ? a : b; }

/* A channel is at the top within a sixth of the wheel from its own hue, and then falls for another
 * sixth. `away` is the pixel's hue less the channel's, give or take one turn. */
FL_INLINE uint8_t fl_level_at_hue(int16_t away, int16_t top, int16_t chroma) {
    int16_t one_way = fl_greatest(away, (int16_t)-away);
    int16_t other_way = (int16_t)(6 * chroma - one_way);
    int16_t distance = fl_least(one_way, fl_greatest(other_way, (int16_t)-other_way));
    return (uint8_t)(top - fl_least(fl_greatest((int16_t)(distance - chroma), 0), chroma));
}

/* Turning the hue keeps a pixel's highest and lowest levels. If a sixth of the wheel is measured
 * as their difference, the chroma, then hues are whole numbers and nothing needs dividing. */
FL_INLINE void fl_turn_hue(uint8_t *FL_RESTRICT red, uint8_t *FL_RESTRICT green,
                           uint8_t *FL_RESTRICT blue, int64_t n, double turns) {
    uint16_t share = (uint16_t)(int32_t)(turns * 65536);
    for (int64_t i = 0; i < n; i++) {
        int16_t r = red[i], g = green[i], b = blue[i];
        int16_t top = fl_greatest(fl_greatest(r, g), b);
        int16_t chroma = (int16_t)(top - fl_least(fl_least(r, g), b));
        int16_t near_green = (int16_t)(2 * chroma + b - r);
        int16_t near_blue = (int16_t)(4 * chroma + r - g);
        int16_t hue = top == g ? near_green : near_blue;
        hue = top == r ? (int16_t)(g - b) : hue;
        uint16_t halves = (uint16_t)((uint32_t)(uint16_t)(12 * chroma) * share >> 16);
        hue = (int16_t)(hue + ((uint16_t)(halves + 1) >> 1) - 6 * chroma);
        red[i] = fl_level_at_hue(hue, top, chroma);
        green[i] = fl_level_at_hue((int16_t)(hue - 2 * chroma), top, chroma);
        blue[i] = fl_level_at_hue((int16_t)(hue + 2 * chroma), top, chroma);
    }
}

FL_INLINE void fl_posterize(uint8_t *pixels, int64_t n, int bits) {
    uint8_t kept = (uint8_t)(0xff00 >> bits);
    for (int64_t i = 0; i < n; i++) pixels[i] &= kept;
}

FL_INLINE void fl_solarize(uint8_t *pixels, int64_t n, uint8_t least) {
    for (int64_t i = 0; i < n; i++) pixels[i] = pixels[i] < least ? pixels[i] : (uint8_t)~pixels[i];
}

FL_INLINE void fl_look_up(uint8_t *FL_RESTRICT pixels, int64_t n, const uint8_t *table) {
    for (int64_t i = 0; i < n; i++) pixels[i] = table[pixels[i]];
}

FL_INLINE void fl_autocontrast(uint8_t *plane, int64_t n) {
    uint8_t low = 255, high = 0, table[256];
    for (int64_t i = 0; i < n; i++) {
        low = plane[i] < low ? plane[i] : low;
        high = plane[i] > high ? plane[i] : high;
    }
    if (high == low || high - low == 255) return;
    double scale = 255.0 / (high - low);
    for (int level = low; level <= high; level++)
        table[level] = (uint8_t)(level * scale - low * scale);
    fl_look_up(plane, n, table);
}

FL_INLINE void fl_equalize(uint8_t *plane, int64_t n) {
    /* Neighbours are often equal, and with one histogram each would wait for the one before. */
    int32_t counts[4][256] = {{0}};
    uint8_t table[256];
    int64_t i = 0, brightest = 0;
    for (; i + 4 <= n; i += 4)
        for (int k = 0; k < 4; k++) counts[k][plane[i + k]]++;
    for (; i < n; i++) counts[0][plane[i]]++;
    for (int level = 0; level < 256; level++) {
        counts[0][level] += counts[1][level] + counts[2][level] + counts[3][level];
        if (counts[0][level]) brightest = counts[0][level];
    }
    int64_t step = (n - brightest) / 255, darker = step / 2;
    if (!step) return;
    for (int level = 0; level < 256; level++) {
        table[level] = (uint8_t)fl_min(darker / step, 255);
        darker += counts[0][level];
    }
    fl_look_up(plane, n, table);
}

/* Filters, for one plane each. */

/* The dull image is a 3 x 3 mean in which the middle counts five times. The border is kept. */
FL_INLINE void fl_sharpen(uint8_t *FL_RESTRICT to, const uint8_t *FL_RESTRICT from, int64_t height,
                          int64_t width, float factor) {
    int64_t last_row = (height - 1) * width;
    /* One long loop has no remainder in each row. It spoils the border, which is then put back. */
    for (int64_t i = width + 1; i < last_row - 1; i++) {
        const uint8_t *pixel = from + i, *above = pixel - width, *below = pixel + width;
        uint16_t sum = (uint16_t)(above[-1] + above[0] + above[1] + pixel[-1] + 5 * pixel[0] +
                                  pixel[1] + below[-1] + below[0] + below[1] + 6);
        to[i] = fl_enhance(sum / 13, pixel[0], factor);
    }
    for (int64_t at = width; at < last_row; at += width) {
        to[at] = from[at];
        to[at + width - 1] = from[at + width - 1];
    }
    memcpy(to, from, (size_t)width);
    memcpy(to + last_row, from + last_row, (size_t)width);
}

/* Mirrors an index at the first and last of n pixels, as often as it takes to land among them. */
FL_INLINE int64_t fl_reflect(int64_t i, int64_t n) {
    if (n == 1) return 0;
    while (i < 0 || i >= n) i = i < 0 ? -i : 2 * (n - 1) - i;
    return i;
}

/* Fills in the weights from the middle of a Gaussian outwards, and returns its radius. */
FL_INLINE int64_t fl_gaussian(float *weights, double sigma) {
    int64_t radius = (int64_t)ceil(3 * sigma);
    double heights[FL_MOST_BLUR_RADIUS + 1], total = heights[0] = 1;
    for (int64_t k = 1; k <= radius; k++) {
        heights[k] = exp(-0.5 * ((double)k / sigma) * ((double)k / sigma));
        total += 2 * heights[k];
    }
    for (int64_t k = 0; k <= radius; k++) weights[k] = (float)(heights[k] / total);
    return radius;
}

/* Each row blends the rows around it into `line`, which has `radius` places on both sides, and
 * then blends that line's columns into `sums`. */
FL_INLINE void fl_blur(uint8_t *FL_RESTRICT to, const uint8_t *FL_RESTRICT from, int64_t height,
                       int64_t width, const float *weights, int64_t radius,
                       float *FL_RESTRICT line, float *FL_RESTRICT sums) {
    for (int64_t y = 0; y < height; y++, to += width) {
        for (int64_t x = 0; x < width; x++) line[x] = weights[0] * (float)from[y * width + x];
        for (int64_t k = 1; k <= radius; k++) {
            const uint8_t *above = from + fl_reflect(y - k, height) * width;
            const uint8_t *below = from + fl_reflect(y + k, height) * width;
            for (int64_t x = 0; x < width; x++)
                line[x] += weights[k] * (float)(above[x] + below[x]);
        }
        for (int64_t k = 1; k <= radius; k++) {
            line[-k] = line[fl_reflect(-k, width)];
            line[width - 1 + k] = line[fl_reflect(width - 1 + k, width)];
        }
        for (int64_t x = 0; x < width; x++) sums[x] = weights[0] * line[x] + 0.5f;
        for (int64_t k = 1; k <= radius; k++)
            for (int64_t x = 0; x < width; x++) sums[x] += weights[k] * (line[x - k] + line[x + k]);
        for (int64_t x = 0; x < width; x++) to[x] = (uint8_t)(int32_t)sums[x];
    }
}

/* Warps take the nearest pixel, and are black where there is none. */

/* One coordinate in the source, as `across * x + down * y + origin` for the result's (x, y). */
typedef struct {
    double across, down, origin;
} fl_coordinate;

/* Positions have 16 bits after the point, as Pillow's do, so that ties fall the same way. */
FL_INLINE int64_t fl_fixed(double value) { return (int64_t)floor(value * 65536 + 0.5); }

/* The position of the middle of the first pixel in row y. */
FL_INLINE int64_t fl_row_start(fl_coordinate axis, int64_t y) {
    return fl_fixed(axis.origin + 0.5 * axis.across + 0.5 * axis.down) + y * fl_fixed(axis.down);
}

FL_INLINE void fl_warp(fl_planes *image, fl_coordinate column, fl_coordinate row) {
    const int64_t height = image->height, width = image->width, n = height * width;
    const int64_t next = image->channels == 3 ? n : 0;
    const int64_t x_step = fl_fixed(column.across), y_step = fl_fixed(row.across);
    const uint8_t *from = image->pixels;
    uint8_t *to = image->spare;
    memset(to, 0, (size_t)(image->channels * n));
    for (int64_t r = 0; r < height; r++, to += width) {
        int64_t x = fl_row_start(column, r), y = fl_row_start(row, r);
        if (x_step == 65536 && y_step == 0) {
            /* The row only slides. */
            int64_t shift = x >> 16, count = width - fl_abs(shift);
            if (count <= 0 || y < 0 || y >> 16 >= height) continue;
            for (int64_t c = 0; c < image->channels; c++)
                memcpy(to + c * n + (shift < 0 ? -shift : 0),
                       from + c * n + (y >> 16) * width + (shift > 0 ? shift : 0), (size_t)count);
            continue;
        }
        for (int64_t i = 0; i < width; i++, x += x_step, y += y_step) {
            if ((uint64_t)(x >> 16) >= (uint64_t)width || (uint64_t)(y >> 16) >= (uint64_t)height)
                continue;
            const uint8_t *pixel = from + (y >> 16) * width + (x >> 16);
            to[i] = pixel[0];
            to[next + i] = pixel[next];
            to[2 * next + i] = pixel[2 * next];
        }
    }
    fl_take_spare(image);
}

/* Shears keep the top left corner in place, and rotations keep the middle. */
static void fl_move_pixels(fl_planes *image, fl_change change, double amount) {
    fl_coordinate column = {1, 0, 0}, row = {0, 1, 0};
    if (change == FL_SHEAR_X) column.down = amount;
    if (change == FL_SHEAR_Y) row.across = amount;
    if (change == FL_TRANSLATE_X) column.origin = -amount;
    if (change == FL_TRANSLATE_Y) row.origin = -amount;
    if (change == FL_ROTATE) {
        double angle = amount * (3.141592653589793 / 180);
        double x = (double)image->width / 2, y = (double)image->height / 2;
        column.across = row.down = cos(angle);
        row.across = sin(angle);
        column.down = -row.across;
        column.origin = x - (column.across * x + column.down * y);
        row.origin = y - (row.across * x + row.down * y);
    }
    fl_warp(image, column, row);
}

FL_INLINE void fl_change_with(fl_planes *image, fl_change change, double amount) {
    const int64_t height = image->height, width = image->width;
    const int64_t n = height * width, all = image->channels * n;
    const int has_colour = image->channels == 3;
    uint8_t *pixels = image->pixels, *spare = image->spare;
    switch (change) {
    case FL_BRIGHTNESS:
        fl_enhance_all(pixels, all, 0, (float)amount);
        break;
    case FL_CONTRAST:
        fl_enhance_all(pixels, all, fl_mean_luma(pixels, n, has_colour ? n : 0), (float)amount);
        break;
    case FL_SATURATION:
        if (has_colour) fl_saturate(pixels, pixels + n, pixels + 2 * n, n, (float)amount);
        break;
    case FL_HUE:
        if (has_colour) fl_turn_hue(pixels, pixels + n, pixels + 2 * n, n, amount);
        break;
    case FL_POSTERIZE:
        fl_posterize(pixels, all, (int)amount);
        break;
    case FL_SOLARIZE:
        fl_solarize(pixels, all, (uint8_t)ceil(amount));
        break;
    case FL_AUTOCONTRAST:
        for (int64_t at = 0; at < all; at += n) fl_autocontrast(pixels + at, n);
        break;
    case FL_EQUALIZE:
        for (int64_t at = 0; at < all; at += n) fl_equalize(pixels + at, n);
        break;
    case FL_SHARPNESS:
        for (int64_t at = 0; at < all; at += n)
            fl_sharpen(spare + at, pixels + at, height, width, (float)amount);
        fl_take_spare(image);
        break;
    case FL_BLUR: {
        float weights[FL_MOST_BLUR_RADIUS + 1], *sums = image->lines;
        int64_t radius = fl_gaussian(weights, amount);
        for (int64_t at = 0; at < all; at += n)
            fl_blur(spare + at, pixels + at, height, width, weights, radius, sums + width + radius,
                    sums);
        fl_take_spare(image);
        break;
    }
    default:
        fl_move_pixels(image, change, amount);
    }
}

#ifdef FL_X86
FL_TARGET("avx2")
#endif
static void fl_change_avx2(fl_planes *image, fl_change change, double amount) {
    fl_change_with(image, change, amount);
}

static inline int fl_ops_can_use_avx2(void) { return fl_simd_allowed() && FL_HAS_AVX2; }

static void fl_apply_change(fl_planes *image, fl_change change, double amount, int avx2) {
    if (avx2) fl_change_avx2(image, change, amount);
    else fl_change_with(image, change, amount);
}

#endif
