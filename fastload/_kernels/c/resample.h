/* Cropping, scaling, flipping and normalising one image, a row of the result at a time.
 *
 * Scaling is antialiased: the filter, a triangle or a cubic, widens as the image shrinks. Each row
 * of the result blends source rows into one, blends that row's columns into pixels, and is written
 * to the batch while it is still in the first cache. The blends are integer arithmetic, so the AVX2
 * path and its portable twin give the same bits.
 */
#ifndef FL_RESAMPLE_H
#define FL_RESAMPLE_H

#include <math.h>

#include "cpu.h"

/* The weights of one blend add up to exactly 1 << FL_WEIGHT_BITS. */
#define FL_WEIGHT_BITS 14
#define FL_WEIGHT_HALF (1 << (FL_WEIGHT_BITS - 1))

enum { FL_BILINEAR, FL_BICUBIC, FL_NEAREST };

/* One axis of a crop. The `length` pixels from `start` are scaled to `scaled` pixels, and the
 * result is the `size` of those from `offset`. Whatever lies outside them is black. `shrink` is
 * the factor by which the decoder has already reduced the image. */
typedef struct {
    int64_t start, length, scaled, offset, size, shrink;
    int filter;
} fl_axis;

typedef struct {
    fl_axis y, x;
    int flip;
} fl_crop;

/* Pixels in memory. `data` is the pixel at (top, left), and a grey image's channel_step is 0. */
typedef struct {
    const uint8_t *data;
    int64_t top, left, row_step, column_step, channel_step;
} fl_picture;

/* Where a result goes. Grey level v of channel c is stored as the element levels[256 * c + v].
 * For float32, `factors` may give each channel an a, b and c such that v * a + (v * b + c) is that
 * same element, which is quicker to compute than to look up. */
typedef struct {
    char *data;
    int64_t row_step, column_step, channel_step, channels, item_size;
    const char *levels;
    const float *factors;
    int keeps_bytes;
} fl_canvas;

/* Memory that is kept from one image to the next. */
typedef struct {
    uint8_t *data;
    int64_t size;
} fl_scratch;

typedef struct {
    int64_t first, stop;
} fl_span;

/* Returns at least `size` bytes with no particular content, or NULL. */
static inline uint8_t *fl_reserve(fl_scratch *scratch, int64_t size) {
    if (size > scratch->size) {
        free(scratch->data);
        scratch->data = (uint8_t *)malloc((size_t)size);
        scratch->size = scratch->data ? size : 0;
    }
    return scratch->data;
}

FL_INLINE int64_t fl_clamp(int64_t value, int64_t low, int64_t high) {
    return value < low ? low : fl_min(value, high);
}

/* The part of the result that is not padding. It may be empty. */
FL_INLINE fl_span fl_visible(const fl_axis *axis) {
    fl_span span;
    span.first = fl_clamp(-axis->offset, 0, axis->size);
    span.stop = fl_clamp(axis->scaled - axis->offset, span.first, axis->size);
    return span;
}

/* The source pixels for each pixel of the result. */
FL_INLINE double fl_pitch(const fl_axis *axis) {
    return (double)axis->length / (double)axis->scaled / (double)axis->shrink;
}

/* How far from a pixel's centre the filter reaches, in source pixels. */
FL_INLINE double fl_radius(const fl_axis *axis) {
    if (axis->filter == FL_NEAREST) return 0.5;
    return (fl_pitch(axis) > 1 ? fl_pitch(axis) : 1) * (axis->filter == FL_BICUBIC ? 2 : 1);
}

/* A source pixel's weight, before the weights are made to add up. The cubic is Catmull-Rom's. */
FL_INLINE double fl_weight(int filter, double radius, double distance) {
    if (filter == FL_NEAREST) return 1;
    if (filter == FL_BILINEAR) return radius - fabs(distance);
    double x = fabs(distance) * (2 / radius);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((2.5 - 0.5 * x) * x - 4) * x + 2;
}

FL_INLINE double fl_centre(const fl_axis *axis, int64_t i) {
    return (double)axis->start / (double)axis->shrink +
           ((double)(axis->offset + i) + 0.5) * fl_pitch(axis);
}

/* Room for the weights of any one pixel, as a multiple of four. */
FL_INLINE int64_t fl_most_taps(const fl_axis *axis) {
    return ((int64_t)(2 * fl_radius(axis) + 1e-3) + 4) & ~(int64_t)3;
}

/* The source pixel under the centre of pixel i. Pillow finds centres by adding up pitches, so its
 * rounding errors decide about one that lies between two pixels. They are repeated here. */
static inline int64_t fl_nearest(const fl_axis *axis, int64_t i) {
    int64_t steps = axis->offset + i;
    double pitch = fl_pitch(axis), centre = ((double)steps + 0.5) * pitch;
    int is_between = (int64_t)(centre - 1e-6) != (int64_t)(centre + 1e-6);
    int sums_are_exact = pitch * 1024 == (double)(int64_t)(pitch * 1024);
    if (is_between && !sums_are_exact && steps < 4096)
        for (centre = 0.5 * pitch; steps > 0; steps--) centre += pitch;
    return axis->start + (int64_t)centre;
}

/* The source pixels that pixel i of the result blends. There is always at least one. */
FL_INLINE fl_span fl_taps(const fl_axis *axis, int64_t i) {
    double centre = fl_centre(axis, i) + 0.5, radius = fl_radius(axis);
    int64_t low = axis->start / axis->shrink;
    int64_t high = (axis->start + axis->length - 1) / axis->shrink + 1;
    fl_span span;
    if (axis->filter == FL_NEAREST) {
        span.first = fl_clamp(fl_nearest(axis, i), low, high - 1);
        span.stop = span.first + 1;
        return span;
    }
    span.first = fl_clamp((int64_t)(centre - radius), low, high - 1);
    span.stop = fl_clamp((int64_t)(centre + radius), span.first + 1, high);
    return span;
}

/* The source pixels that the whole result needs. There is always at least one. */
static inline fl_span fl_reach(const fl_axis *axis) {
    fl_span visible = fl_visible(axis), span = fl_taps(axis, visible.first);
    if (visible.stop > visible.first) span.stop = fl_taps(axis, visible.stop - 1).stop;
    return span;
}

FL_INLINE fl_span fl_weigh_with(fl_axis axis, int filter, int64_t i, int16_t *weights) {
    axis.filter = filter;
    fl_span span = fl_taps(&axis, i);
    double centre = fl_centre(&axis, i) - 0.5, radius = fl_radius(&axis), total = 0, sum = 0;
    int given = 0;
    for (int64_t k = span.first; k < span.stop; k++)
        total += fl_weight(filter, radius, (double)k - centre);
    total = (1 << FL_WEIGHT_BITS) / total;
    /* Rounding the running sum, rather than each weight, keeps a flat colour exact. */
    for (int64_t k = span.first; k < span.stop; k++) {
        sum += fl_weight(filter, radius, (double)k - centre);
        int due = (int)(sum * total + (filter == FL_BICUBIC && sum < 0 ? -0.5 : 0.5));
        weights[k - span.first] = (int16_t)(due - given);
        given = due;
    }
    return span;
}

/* Fills in the weights for pixel i, and returns the pixels that they belong to. The usual filter
 * gets a copy without branches. */
FL_INLINE fl_span fl_weigh(const fl_axis *axis, int64_t i, int16_t *weights) {
    if (axis->filter == FL_BILINEAR) return fl_weigh_with(*axis, FL_BILINEAR, i, weights);
    return fl_weigh_with(*axis, axis->filter, i, weights);
}

/* The blends. Between them and the batch, a pixel is a uint32 with red in its lowest byte. */

/* A cubic has negative weights, so it overshoots at sharp edges. */
FL_INLINE uint32_t fl_level_of(int32_t sum) {
    int32_t level = sum >> FL_WEIGHT_BITS;
    return (uint32_t)(level < 0 ? 0 : level > 255 ? 255 : level);
}

static void fl_blend_rows(uint8_t *FL_RESTRICT to, const uint8_t *FL_RESTRICT from, int64_t n,
                          int64_t row_step, const int16_t *weights, int64_t taps) {
    int32_t sums[256];
    for (int64_t at = 0; at < n; at += 256) {
        int64_t count = fl_min(256, n - at);
        for (int64_t i = 0; i < count; i++) sums[i] = FL_WEIGHT_HALF;
        for (int64_t k = 0; k < taps; k++)
            for (int64_t i = 0; i < count; i++) sums[i] += weights[k] * from[k * row_step + at + i];
        for (int64_t i = 0; i < count; i++) to[at + i] = (uint8_t)fl_level_of(sums[i]);
    }
}

/* `starts` counts bytes of `from`, whose pixels have 1 or 3 channels. */
static void fl_blend_columns(uint32_t *FL_RESTRICT to, const uint8_t *FL_RESTRICT from, int64_t n,
                             int channels, const int64_t *starts, const int16_t *weights,
                             int64_t taps) {
    int next = channels == 3;
    for (int64_t i = 0; i < n; i++, weights += taps) {
        const uint8_t *pixel = from + starts[i];
        int32_t red = FL_WEIGHT_HALF, green = FL_WEIGHT_HALF, blue = FL_WEIGHT_HALF;
        for (int64_t k = 0; k < taps; k++, pixel += channels) {
            red += weights[k] * pixel[0];
            green += weights[k] * pixel[next];
            blue += weights[k] * pixel[2 * next];
        }
        to[i] = fl_level_of(red) | fl_level_of(green) << 8 | fl_level_of(blue) << 16;
    }
}

#ifdef FL_X86
FL_TARGET("avx2") FL_INLINE __m256i fl_add_products(__m256i sums, __m256i pairs, __m256i weights) {
    return _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, weights));
}

FL_TARGET("avx2") FL_INLINE __m256i fl_narrow_sums(__m256i a, __m256i b) {
    return _mm256_packs_epi32(_mm256_srai_epi32(a, FL_WEIGHT_BITS),
                              _mm256_srai_epi32(b, FL_WEIGHT_BITS));
}

FL_TARGET("avx2")
static void fl_blend_rows_avx2(uint8_t *to, const uint8_t *from, int64_t n, int64_t row_step,
                               const int16_t *weights, int64_t taps) {
    const __m256i zero = _mm256_setzero_si256();
    if (n < 32) {
        fl_blend_rows(to, from, n, row_step, weights, taps);
        return;
    }
    for (int64_t next = 0; next < n; next += 32) {
        /* The last vector overlaps the one before it, so that nothing past a row is read. */
        int64_t at = fl_min(next, n - 32);
        __m256i a = _mm256_set1_epi32(FL_WEIGHT_HALF), b = a, c = a, d = a;
        for (int64_t k = 0; k < taps; k += 2) {
            const uint8_t *row = from + k * row_step + at;
            __m256i upper = _mm256_loadu_si256((const __m256i *)row);
            __m256i lower =
                k + 1 < taps ? _mm256_loadu_si256((const __m256i *)(row + row_step)) : zero;
            __m256i pair = _mm256_set1_epi32(fl_get_i32(weights + k, 0));
            __m256i low = _mm256_unpacklo_epi8(upper, lower);
            __m256i high = _mm256_unpackhi_epi8(upper, lower);
            a = fl_add_products(a, _mm256_unpacklo_epi8(low, zero), pair);
            b = fl_add_products(b, _mm256_unpackhi_epi8(low, zero), pair);
            c = fl_add_products(c, _mm256_unpacklo_epi8(high, zero), pair);
            d = fl_add_products(d, _mm256_unpackhi_epi8(high, zero), pair);
        }
        _mm256_storeu_si256((__m256i *)(to + at),
                            _mm256_packus_epi16(fl_narrow_sums(a, b), fl_narrow_sums(c, d)));
    }
}

/* Adds four taps to the sums of two pixels, one in each half of the vector. */
FL_TARGET("avx2")
FL_INLINE __m256i fl_add_taps(__m256i sums, const uint8_t *one, const uint8_t *other,
                              const int16_t *weights, int64_t apart, const __m256i *spread) {
    __m256i bytes = _mm256_inserti128_si256(
        _mm256_castsi128_si256(_mm_loadu_si128((const __m128i *)one)),
        _mm_loadu_si128((const __m128i *)other), 1);
    __m256i four = _mm256_blend_epi32(_mm256_set1_epi64x(fl_get_i64(weights, 0)),
                                      _mm256_set1_epi64x(fl_get_i64(weights + apart, 0)), 0xf0);
    sums = fl_add_products(sums, _mm256_shuffle_epi8(bytes, spread[0]),
                           _mm256_shuffle_epi32(four, 0x00));
    return fl_add_products(sums, _mm256_shuffle_epi8(bytes, spread[1]),
                           _mm256_shuffle_epi32(four, 0x55));
}

FL_TARGET("avx2")
static void fl_blend_columns_avx2(uint32_t *to, const uint8_t *from, int64_t n, int channels,
                                  const int64_t *starts, const int16_t *weights, int64_t taps) {
    /* These shuffles put each channel of two neighbouring pixels side by side, as 16-bit numbers.
     * The first takes pixels 0 and 1, and the second takes pixels 2 and 3. */
    __m128i pairs = channels == 3 ? _mm_setr_epi16(0, 3, 1, 4, 2, 5, 0x80, 0x80)
                                  : _mm_setr_epi16(0, 1, 0, 1, 0, 1, 0x80, 0x80);
    __m256i spread[2];
    int64_t i = 0;
    spread[0] = _mm256_broadcastsi128_si256(_mm_or_si128(pairs, _mm_set1_epi16(-0x8000)));
    spread[1] = _mm256_add_epi16(spread[0], _mm256_set1_epi16((short)(2 * channels)));
    for (; i + 4 <= n; i += 4, weights += 4 * taps) {
        __m256i even = _mm256_set1_epi32(FL_WEIGHT_HALF), odd = even;
        for (int64_t k = 0; k < taps; k += 4) {
            const uint8_t *at = from + k * channels;
            even = fl_add_taps(even, at + starts[i], at + starts[i + 2], weights + k, 2 * taps,
                               spread);
            odd = fl_add_taps(odd, at + starts[i + 1], at + starts[i + 3], weights + taps + k,
                              2 * taps, spread);
        }
        even = fl_narrow_sums(even, odd);
        even = _mm256_permute4x64_epi64(_mm256_packus_epi16(even, even), 0x08);
        _mm_storeu_si128((__m128i *)(to + i), _mm256_castsi256_si128(even));
    }
    fl_blend_columns(to + i, from, n - i, channels, starts + i, weights, taps);
}
#else
#define fl_blend_rows_avx2 fl_blend_rows
#define fl_blend_columns_avx2 fl_blend_columns
#endif

/* The steps around the blends are plain loops that the compiler vectorises. Each has a copy for
 * the usual steps in memory, since it can do so only when they are constants. */

#define FL_EACH_PIXEL(statement) for (int64_t i = 0; i < n; i++) { statement; }
#define FL_LEVEL(c) (int32_t)(pixels[i] >> 8 * (c) & 255)
#define FL_SCALED(c, by) ((float)FL_LEVEL(c) * (by)[0] + ((float)FL_LEVEL(c) * (by)[1] + (by)[2]))

FL_INLINE void fl_read_pixels(uint32_t *FL_RESTRICT to, const uint8_t *FL_RESTRICT from, int64_t n,
                              int64_t step, int64_t channel) {
#define FL_READ(step, channel) \
    FL_EACH_PIXEL(to[i] = (uint32_t)(from[i * step] | from[i * step + channel] << 8 | \
                                     from[i * step + 2 * channel] << 16))
    if (step == 1) FL_READ(1, channel)
    else if (step == 3 && channel == 1) FL_READ(3, 1)
    else FL_READ(step, channel)
}

FL_INLINE void fl_mirror(uint32_t *FL_RESTRICT to, const uint32_t *FL_RESTRICT from, int64_t n) {
    FL_EACH_PIXEL(to[i] = from[n - 1 - i])
}

/* These are the weights of ITU-R 601, rounded as Pillow rounds them. Grey stays as it is. */
FL_INLINE void fl_make_grey(uint32_t *pixels, int64_t n) {
    FL_EACH_PIXEL(pixels[i] = (uint32_t)(FL_LEVEL(0) * 19595 + FL_LEVEL(1) * 38470 +
                                         FL_LEVEL(2) * 7471 + 0x8000) >> 16)
}

FL_INLINE void fl_write_channel(char *FL_RESTRICT to, const uint32_t *FL_RESTRICT pixels,
                                int64_t n, int c, const fl_canvas *canvas) {
    const char *levels = canvas->levels + 256 * c * canvas->item_size;
    int64_t step = canvas->column_step;
#define FL_LOOK_UP(size) FL_EACH_PIXEL(memcpy(to + i * step, levels + FL_LEVEL(c) * size, size))
    if (canvas->factors && step == 4) {
        float by[3];
        memcpy(by, canvas->factors + 3 * c, sizeof by);
        FL_EACH_PIXEL(fl_put_f32(to, i, FL_SCALED(c, by)))
    }
    else if (canvas->keeps_bytes && step == 1) FL_EACH_PIXEL(fl_put_u8(to, i, (uint8_t)FL_LEVEL(c)))
    else if (canvas->item_size == 1) FL_LOOK_UP(1)
    else if (canvas->item_size == 2) FL_LOOK_UP(2)
    else if (canvas->item_size == 4) FL_LOOK_UP(4)
    else FL_LOOK_UP(8)
}

FL_INLINE void fl_write_pixels(char *FL_RESTRICT to, const uint32_t *FL_RESTRICT pixels, int64_t n,
                               const fl_canvas *canvas) {
    int interleaved = canvas->channels == 3 && canvas->channel_step == canvas->item_size &&
                      canvas->column_step == 3 * canvas->item_size;
    if (interleaved && canvas->factors) {
        float by[9];
        memcpy(by, canvas->factors, sizeof by);
        FL_EACH_PIXEL(
            for (int c = 0; c < 3; c++) fl_put_f32(to, 3 * i + c, FL_SCALED(c, by + 3 * c)))
    } else if (interleaved && canvas->keeps_bytes) {
        FL_EACH_PIXEL(for (int c = 0; c < 3; c++) fl_put_u8(to, 3 * i + c, (uint8_t)FL_LEVEL(c)))
    } else {
        for (int c = 0; c < canvas->channels; c++)
            fl_write_channel(to + c * canvas->channel_step, pixels, n, c, canvas);
    }
}

FL_INLINE const uint8_t *fl_pixel_at(const fl_picture *picture, int64_t y, int64_t x) {
    return picture->data + (y - picture->top) * picture->row_step +
           (x - picture->left) * picture->column_step;
}

/* Copies a part of a picture so that the channels of each pixel lie side by side. */
FL_INLINE fl_picture fl_interleave(uint8_t *FL_RESTRICT to, const fl_picture *picture, fl_span rows,
                                   fl_span columns, int channels) {
    int64_t n = columns.stop - columns.first;
    int64_t step = picture->column_step, channel = picture->channel_step;
    fl_picture copy = {to, rows.first, columns.first, n * channels, channels, channels == 3};
    for (int64_t y = rows.first; y < rows.stop; y++, to += n * channels) {
        const uint8_t *FL_RESTRICT from = fl_pixel_at(picture, y, columns.first);
#define FL_INTERLEAVE(step) \
    FL_EACH_PIXEL(for (int c = 0; c < 3; c++) to[3 * i + c] = from[i * step + c * channel])
        if (channels == 1) FL_EACH_PIXEL(to[i] = from[i * step])
        else if (step == 1) FL_INTERLEAVE(1)
        else FL_INTERLEAVE(step)
    }
    return copy;
}

/* What the scaling of one image works out once, for all of its rows. */
typedef struct {
    fl_picture picture;
    fl_span reach;
    int channels;
    int64_t taps, *starts;
    int16_t *column_weights, *row_weights;
    uint8_t *line;
    /* If the columns are blended first, these are the source's `rows` after that. */
    uint32_t *narrowed;
    fl_span rows;
} fl_scaling;

/* Overshoots are clipped after each blend, so a cubic's result depends on which comes first. Pillow
 * usually starts with the columns. That is slower, and takes memory for every source row. */
FL_INLINE int64_t fl_narrowed_size(const fl_axis *x, fl_span rows, int64_t n) {
    int64_t size = 4 * n * (rows.stop - rows.first);
    return x->filter == FL_BICUBIC && size <= 1 << 26 ? size : 0;
}

/* Returns 0 if there is no memory. */
FL_INLINE int fl_plan_scaling(fl_scaling *plan, const fl_picture *picture, const fl_crop *crop,
                              fl_scratch *scratch) {
    const fl_axis x = crop->x;
    fl_span visible = fl_visible(&x), rows = fl_reach(&crop->y), reach = fl_reach(&x);
    int channels = picture->channel_step ? 3 : 1;
    int in_place = picture->column_step == channels && picture->channel_step == (channels == 3);
    int64_t n = visible.stop - visible.first, taps = fl_most_taps(&x);
    int64_t row_taps = fl_most_taps(&crop->y), row_size = (reach.stop - reach.first) * channels;
    /* Taps of weight zero, and the vector that loads them, go past the end of the line. */
    int64_t line_size = row_size + taps * channels + 16;
    int64_t tables = (8 * n + 2 * (n * taps + row_taps) + line_size + 3) & ~(int64_t)3;
    int64_t narrowed = fl_narrowed_size(&x, rows, n), copy = tables + narrowed;
    uint8_t *memory =
        fl_reserve(scratch, copy + (in_place ? 0 : row_size * (rows.stop - rows.first)));
    if (!memory) return 0;
    memset(memory, 0, (size_t)tables);
    plan->picture =
        in_place ? *picture : fl_interleave(memory + copy, picture, rows, reach, channels);
    plan->narrowed = narrowed ? (uint32_t *)(memory + tables) : NULL;
    plan->rows = rows;
    plan->reach = reach;
    plan->channels = channels;
    plan->taps = taps;
    plan->starts = (int64_t *)memory;
    plan->column_weights = (int16_t *)(plan->starts + n);
    plan->row_weights = plan->column_weights + n * taps;
    plan->line = (uint8_t *)(plan->row_weights + row_taps);
    for (int64_t i = 0; i < n; i++) {
        fl_span span = fl_weigh(&x, visible.first + i, plan->column_weights + i * taps);
        plan->starts[i] = (span.first - reach.first) * channels;
    }
    return 1;
}

FL_INLINE void fl_scale_line(uint32_t *to, int64_t n, const fl_scaling *plan, int avx2) {
    (avx2 ? fl_blend_columns_avx2 : fl_blend_columns)(to, plan->line, n, plan->channels,
                                                      plan->starts, plan->column_weights, plan->taps);
}

FL_INLINE void fl_narrow_rows(const fl_scaling *plan, int64_t n, int avx2) {
    size_t size = (size_t)((plan->reach.stop - plan->reach.first) * plan->channels);
    for (int64_t row = plan->rows.first; row < plan->rows.stop; row++) {
        memcpy(plan->line, fl_pixel_at(&plan->picture, row, plan->reach.first), size);
        fl_scale_line(plan->narrowed + (row - plan->rows.first) * n, n, plan, avx2);
    }
}

FL_INLINE void fl_scale_row(uint32_t *to, int64_t n, const fl_scaling *plan, const fl_axis *y,
                            int64_t row, int avx2) {
    fl_span rows = fl_weigh(y, row, plan->row_weights);
    int64_t taps = rows.stop - rows.first;
    if (plan->narrowed) {
        const uint32_t *from = plan->narrowed + (rows.first - plan->rows.first) * n;
        (avx2 ? fl_blend_rows_avx2 : fl_blend_rows)((uint8_t *)to, (const uint8_t *)from, 4 * n,
                                                    4 * n, plan->row_weights, taps);
        return;
    }
    const uint8_t *from = fl_pixel_at(&plan->picture, rows.first, plan->reach.first);
    int64_t size = (plan->reach.stop - plan->reach.first) * plan->channels;
    (avx2 ? fl_blend_rows_avx2 : fl_blend_rows)(plan->line, from, size, plan->picture.row_step,
                                                plan->row_weights, taps);
    fl_scale_line(to, n, plan, avx2);
}

FL_INLINE int fl_resample_with(fl_canvas canvas, fl_picture picture, fl_crop crop,
                               fl_scratch *scratch, int avx2) {
    fl_span rows = fl_visible(&crop.y), columns = fl_visible(&crop.x);
    int64_t width = crop.x.size, n = columns.stop - columns.first;
    int scales = crop.y.length != crop.y.scaled || crop.x.length != crop.x.scaled;
    uint32_t *pixels = (uint32_t *)fl_reserve(scratch, 8 * width);
    fl_scaling plan = {0};
    if (!pixels || (scales && !fl_plan_scaling(&plan, &picture, &crop, scratch + 1))) return 0;
    if (plan.narrowed) fl_narrow_rows(&plan, n, avx2);
    /* Nothing writes to the padding on the left and right, so it stays black. */
    memset(pixels, 0, (size_t)(4 * width));
    for (int64_t row = 0; row < crop.y.size; row++) {
        uint32_t *line = pixels, *inside = pixels + columns.first;
        if (row < rows.first || row >= rows.stop || !n) {
            memset(inside, 0, (size_t)(4 * n));
        } else if (scales) {
            fl_scale_row(inside, n, &plan, &crop.y, row, avx2);
        } else {
            const uint8_t *from = fl_pixel_at(&picture, crop.y.start + crop.y.offset + row,
                                              crop.x.start + crop.x.offset + columns.first);
            fl_read_pixels(inside, from, n, picture.column_step, picture.channel_step);
        }
        if (canvas.channels == 1 && picture.channel_step) fl_make_grey(inside, n);
        if (crop.flip) fl_mirror(line += width, pixels, width);
        fl_write_pixels(canvas.data + row * canvas.row_step, line, width, &canvas);
    }
    return 1;
}

#ifdef FL_X86
FL_TARGET("avx2")
#endif
static int fl_resample_avx2(const fl_canvas *canvas, const fl_picture *picture, const fl_crop *crop,
                            fl_scratch *scratch) {
    return fl_resample_with(*canvas, *picture, *crop, scratch, 1);
}

static inline int fl_resample_can_use_avx2(void) { return fl_simd_allowed() && FL_HAS_AVX2; }

/* Draws the crop on the canvas. The picture must hold the reach of both axes, and `scratch` is an
 * array of two. Returns 0 if there is no memory. */
static inline int fl_resample(const fl_canvas *canvas, const fl_picture *picture,
                              const fl_crop *crop, fl_scratch *scratch, int avx2) {
    if (avx2) return fl_resample_avx2(canvas, picture, crop, scratch);
    return fl_resample_with(*canvas, *picture, *crop, scratch, 0);
}

#endif
