/* EXIF orientation: finding it, and turning a picture upright without moving a pixel. */
#ifndef FL_ORIENTATION_H
#define FL_ORIENTATION_H

#include "resample.h"

enum { FL_ORIENTATION_TAG = 0x0112, FL_EXIF_LONG = 4, FL_EXIF_ENTRY = 12 };

static inline int64_t fl_unsigned_at(const uint8_t *at, int size, int is_big_endian) {
    int64_t value = 0;
    for (int i = 0; i < size; i++) value = value << 8 | at[is_big_endian ? i : size - 1 - i];
    return value;
}

/* Returns 1 to 8, or 0 if these bytes give no orientation. EXIF is a TIFF file, whose first
 * directory has entries of a tag, a type, a count and a value. */
static inline int fl_exif_orientation(const uint8_t *exif, int64_t size) {
    if (size >= 6 && !memcmp(exif, "Exif\0", 6)) {
        exif += 6;
        size -= 6;
    }
    if (size < 8 || (memcmp(exif, "MM\0*", 4) && memcmp(exif, "II*", 4))) return 0;
    int is_big_endian = exif[0] == 'M';
    int64_t at = fl_unsigned_at(exif + 4, 4, is_big_endian) + 2;
    int64_t entries = at <= size ? fl_unsigned_at(exif + at - 2, 2, is_big_endian) : 0;
    for (; entries > 0 && at + FL_EXIF_ENTRY <= size; entries--, at += FL_EXIF_ENTRY) {
        if (fl_unsigned_at(exif + at, 2, is_big_endian) != FL_ORIENTATION_TAG) continue;
        int is_long = fl_unsigned_at(exif + at + 2, 2, is_big_endian) == FL_EXIF_LONG;
        int64_t value = fl_unsigned_at(exif + at + 8, is_long ? 4 : 2, is_big_endian);
        return value <= 8 ? (int)value : 0;
    }
    return 0;
}

/* What makes an image upright: its stored axes are mirrored, and then they are exchanged. */
typedef struct {
    int mirrors_y, mirrors_x, transposes;
} fl_turn;

static inline fl_turn fl_turn_of(int orientation) {
    static const fl_turn turns[9] = {{0, 0, 0}, {0, 0, 0}, {0, 1, 0}, {1, 1, 0}, {1, 0, 0},
                                     {0, 0, 1}, {1, 0, 1}, {1, 1, 1}, {0, 1, 1}};
    return turns[orientation];
}

/* `height` and `width` are those of the whole stored image, of which the picture may be a part. */
static inline fl_picture fl_turned(fl_picture picture, int orientation, int64_t height,
                                   int64_t width) {
    fl_turn turn = fl_turn_of(orientation);
    if (turn.mirrors_y) {
        picture.top = height - 1 - picture.top;
        picture.row_step = -picture.row_step;
    }
    if (turn.mirrors_x) {
        picture.left = width - 1 - picture.left;
        picture.column_step = -picture.column_step;
    }
    fl_picture transposed = {picture.data,        picture.left,     picture.top,
                             picture.column_step, picture.row_step, picture.channel_step};
    return turn.transposes ? transposed : picture;
}

#endif
