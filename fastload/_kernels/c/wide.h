/* Crops of what isn't 8-bit pixels: images of 16 bits, and the ids of masks. */
#ifndef FL_WIDE_H
#define FL_WIDE_H

#include "resample.h"

/* Fills in weights that add up to 1, and returns the pixels that they belong to. */
static inline fl_span fl_weigh_exactly(const fl_axis *axis, int64_t i, double *weights) {
    fl_span span = fl_taps(axis, i);
    double centre = fl_centre(axis, i) - 0.5, radius = fl_radius(axis), total = 0;
    for (int64_t k = span.first; k < span.stop; k++)
        total += weights[k - span.first] = fl_weight(axis->filter, radius, (double)k - centre);
    for (int64_t k = 0; k < span.stop - span.first; k++) weights[k] /= total;
    return span;
}

/* Blends the source rows for one row of the result into `line`, a channel after another. */
static inline void fl_blend_deep_rows(double *line, const fl_picture *picture, int channels,
                                      fl_span reach, const fl_axis *y, int64_t row,
                                      double *weights) {
    fl_span rows = fl_weigh_exactly(y, row, weights);
    int64_t n = reach.stop - reach.first, step = picture->column_step;
    for (int c = 0; c < channels; c++, line += n) {
        FL_EACH_PIXEL(line[i] = 0)
        for (int64_t k = rows.first; k < rows.stop; k++) {
            const uint8_t *from = fl_pixel_at(picture, k, reach.first) + c * picture->channel_step;
            double weight = weights[k - rows.first];
            if (step == 2) FL_EACH_PIXEL(line[i] += weight * fl_get_u16(from, i))
            else FL_EACH_PIXEL(line[i] += weight * fl_get_u16(from + i * step, 0))
        }
    }
}

static inline void fl_write_deep_pixel(char *to, const double *values, int channels,
                                       const fl_canvas *canvas) {
    for (int64_t c = 0; c < canvas->channels; c++) {
        double value = values[channels == 3 ? c : 0];
        if (channels > canvas->channels)
            value = 0.299 * values[0] + 0.587 * values[1] + 0.114 * values[2];
        int64_t level = fl_clamp((int64_t)(value + 0.5), 0, UINT16_MAX);
        const char *element = canvas->levels + ((c << 16) + level) * canvas->item_size;
        if (canvas->item_size == 2) memcpy(to + c * canvas->channel_step, element, 2);
        else if (canvas->item_size == 4) memcpy(to + c * canvas->channel_step, element, 4);
        else memcpy(to + c * canvas->channel_step, element, 8);
    }
}

/* As fl_resample, for a picture of uint16 and a canvas that has 65,536 levels for each channel. */
static inline int fl_resample_deep(const fl_canvas *canvas, const fl_picture *picture,
                                   const fl_crop *crop, fl_scratch *scratch) {
    fl_span rows = fl_visible(&crop->y), columns = fl_visible(&crop->x), reach = fl_reach(&crop->x);
    int channels = picture->channel_step ? 3 : 1;
    int64_t width = crop->x.size, taps = fl_most_taps(&crop->x), n = reach.stop - reach.first;
    int64_t doubles = width * taps + channels * n + fl_most_taps(&crop->y);
    fl_span *spans = (fl_span *)fl_reserve(scratch, 16 * width + 8 * doubles);
    if (!spans) return 0;
    double *weights = (double *)(spans + width), *line = weights + width * taps;
    memset(spans, 0, (size_t)(16 * width));
    for (int64_t x = columns.first; x < columns.stop; x++)
        spans[x] = fl_weigh_exactly(&crop->x, x, weights + x * taps);
    for (int64_t row = 0; row < crop->y.size; row++) {
        int is_visible = row >= rows.first && row < rows.stop;
        if (is_visible)
            fl_blend_deep_rows(line, picture, channels, reach, &crop->y, row, line + channels * n);
        for (int64_t x = 0; x < width; x++) {
            double values[3] = {0, 0, 0};
            for (int c = 0; is_visible && c < channels; c++)
                for (int64_t k = spans[x].first; k < spans[x].stop; k++)
                    values[c] +=
                        weights[x * taps + k - spans[x].first] * line[c * n + k - reach.first];
            int64_t column = crop->flip ? width - 1 - x : x;
            char *to = canvas->data + row * canvas->row_step + column * canvas->column_step;
            fl_write_deep_pixel(to, values, channels, canvas);
        }
    }
    return 1;
}

FL_INLINE void fl_pick_row(char *FL_RESTRICT to, int64_t step, const uint8_t *FL_RESTRICT from,
                           const int64_t *offsets, int64_t n, const char *levels, int64_t size) {
    if (levels) FL_EACH_PIXEL(memcpy(to + i * step, levels + from[offsets[i]] * size, (size_t)size))
    else FL_EACH_PIXEL(memcpy(to + i * step, from + offsets[i], (size_t)size))
}

/* Draws a crop whose filter is FL_NEAREST, with the element `fill` as its padding. If the canvas
 * has levels, the picture holds bytes. If not, it holds the very elements. */
static inline int fl_pick_ids(const fl_canvas *canvas, const fl_picture *picture,
                              const fl_crop *crop, const char *fill, fl_scratch *scratch) {
    fl_span rows = fl_visible(&crop->y), columns = fl_visible(&crop->x);
    int64_t width = crop->x.size, n = columns.stop - columns.first, size = canvas->item_size;
    int64_t step = crop->flip ? -canvas->column_step : canvas->column_step;
    int64_t *offsets = (int64_t *)fl_reserve(scratch, 8 * width);
    if (!offsets) return 0;
    FL_EACH_PIXEL(offsets[i] = fl_taps(&crop->x, columns.first + i).first * picture->column_step)
    for (int64_t row = 0; row < crop->y.size; row++) {
        char *to = canvas->data + row * canvas->row_step - (crop->flip ? (width - 1) * step : 0);
        int is_visible = n && row >= rows.first && row < rows.stop;
        if (!is_visible || n < width)
            for (int64_t x = 0; x < width; x++) memcpy(to + x * step, fill, (size_t)size);
        if (!is_visible) continue;
        const uint8_t *from = fl_pixel_at(picture, fl_taps(&crop->y, row).first, 0);
        to += columns.first * step;
        if (size == 1) fl_pick_row(to, step, from, offsets, n, canvas->levels, 1);
        else if (size == 2) fl_pick_row(to, step, from, offsets, n, canvas->levels, 2);
        else if (size == 4) fl_pick_row(to, step, from, offsets, n, canvas->levels, 4);
        else fl_pick_row(to, step, from, offsets, n, canvas->levels, 8);
    }
    return 1;
}

#endif
