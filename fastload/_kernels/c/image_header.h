/* The size and orientation of a JPEG, a PNG or a WebP, without decoding it. */
#ifndef FL_IMAGE_HEADER_H
#define FL_IMAGE_HEADER_H

#include "jpeg_outline.h"

enum { FL_UNKNOWN_KIND, FL_JPEG, FL_PNG, FL_WEBP };
/* A PNG's colour type is a sum of these, and of 4 for alpha. */
enum { FL_PNG_PALETTE = 1, FL_PNG_COLOUR = 2 };

/* Whatever isn't found is 0. The size is the stored one. */
typedef struct {
    int kind, orientation;
    int64_t height, width;
    /* Only a PNG has these two. */
    int depth, colour_type;
} fl_image_header;

static inline int fl_image_kind(const uint8_t *data, int64_t size) {
    if (size >= 2 && data[0] == 0xff && data[1] == 0xd8) return FL_JPEG;
    if (size >= 33 && !memcmp(data, "\x89PNG\r\n\x1a\n\0\0\0\rIHDR", 16)) return FL_PNG;
    if (size >= 30 && !memcmp(data, "RIFF", 4) && !memcmp(data + 8, "WEBPVP8", 7)) return FL_WEBP;
    return FL_UNKNOWN_KIND;
}

/* A chunk has its length, its type, its content and a checksum. */
static inline void fl_read_png_header(fl_image_header *header, const uint8_t *data, int64_t size) {
    header->width = fl_unsigned_at(data + 16, 4, 1) & INT32_MAX;
    header->height = fl_unsigned_at(data + 20, 4, 1) & INT32_MAX;
    header->depth = data[24];
    header->colour_type = data[25];
    for (int64_t at = 8, length; at + 8 <= size; at += 12 + length) {
        length = fl_unsigned_at(data + at, 4, 1);
        if (length > size - at - 8 || !memcmp(data + at + 4, "IEND", 4)) break;
        if (!memcmp(data + at + 4, "eXIf", 4))
            header->orientation = fl_exif_orientation(data + at + 8, length);
    }
}

/* A chunk has its type, its length and its content, padded to an even length. The first is the
 * lossy image, the lossless image, or the header of a file that has more. */
static inline void fl_read_webp_header(fl_image_header *header, const uint8_t *data, int64_t size) {
    if (data[15] == ' ') {
        header->width = fl_unsigned_at(data + 26, 2, 0) & 0x3fff;
        header->height = fl_unsigned_at(data + 28, 2, 0) & 0x3fff;
    } else if (data[15] == 'L') {
        header->width = 1 + (fl_unsigned_at(data + 21, 4, 0) & 0x3fff);
        header->height = 1 + (fl_unsigned_at(data + 21, 4, 0) >> 14 & 0x3fff);
    } else if (data[15] == 'X') {
        header->width = 1 + fl_unsigned_at(data + 24, 3, 0);
        header->height = 1 + fl_unsigned_at(data + 27, 3, 0);
    }
    for (int64_t at = 12, length; at + 8 <= size; at += 8 + length + length % 2) {
        length = fl_unsigned_at(data + at + 4, 4, 0);
        if (length > size - at - 8) break;
        if (!memcmp(data + at, "EXIF", 4))
            header->orientation = fl_exif_orientation(data + at + 8, length);
    }
}

static inline fl_image_header fl_read_image_header(const uint8_t *data, int64_t size) {
    fl_image_header header = {fl_image_kind(data, size), 0, 0, 0, 0, 0};
    if (header.kind == FL_PNG) fl_read_png_header(&header, data, size);
    if (header.kind == FL_WEBP) fl_read_webp_header(&header, data, size);
    if (header.kind == FL_JPEG) {
        fl_jpeg_outline outline;
        fl_outline_jpeg(&outline, data, size);
        header.orientation = outline.orientation;
        header.height = outline.height;
        header.width = outline.width;
    }
    return header;
}

#endif
