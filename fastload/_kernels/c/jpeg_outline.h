/* What a JPEG's markers say about it, without decoding it.
 *
 * A decoder that stops below the crop would never notice a cut, and Pillow passes over a lost scan
 * or restart interval. The markers show all three.
 */
#ifndef FL_JPEG_OUTLINE_H
#define FL_JPEG_OUTLINE_H

#include "orientation.h"

enum {
    FL_BASELINE_FRAME = 0xc0, FL_PROGRESSIVE_FRAME = 0xc2, FL_HUFFMAN_TABLE = 0xc4,
    FL_RESERVED = 0xc8, FL_ARITHMETIC_TABLE = 0xcc, FL_FIRST_RESTART = 0xd0, FL_LAST_RESTART = 0xd7,
    FL_START_OF_IMAGE = 0xd8, FL_END_OF_IMAGE = 0xd9, FL_START_OF_SCAN = 0xda,
    FL_RESTART_INTERVAL = 0xdd, FL_EXIF_SEGMENT = 0xe1
};
enum { FL_MOST_CHANNELS = 4, FL_COEFFICIENTS = 64, FL_UNSEEN = 0xff };

typedef struct {
    int64_t height, width, scans;
    /* It is 0 if no EXIF segment gives one. */
    int orientation;
    /* The greatest of the channels' sampling factors. */
    int greatest_sampling;
    /* Whether it has 8 bits and Huffman codes, and is sequential or progressive. */
    int is_ordinary;
    int has_end_marker, has_too_few_bytes;
    /* Whether a scan or a restart interval is missing, and whether the scans reach every bit. */
    int has_gap, has_every_bit;

    int channels, is_progressive;
    uint8_t channel_ids[FL_MOST_CHANNELS];
    /* For each coefficient, how many low bits are still to come. */
    uint8_t bits_to_come[FL_MOST_CHANNELS][FL_COEFFICIENTS];
} fl_jpeg_outline;

static inline int fl_is_frame(int marker) {
    return marker < FL_FIRST_RESTART && marker != FL_HUFFMAN_TABLE && marker != FL_RESERVED &&
           marker != FL_ARITHMETIC_TABLE;
}

/* A frame has its depth, height, width and number of channels, then three bytes for each. */
static inline void fl_outline_frame(fl_jpeg_outline *outline, int marker, const uint8_t *frame,
                                    int64_t size) {
    if (size < 6 || outline->width) return;
    outline->height = frame[1] << 8 | frame[2];
    outline->width = frame[3] << 8 | frame[4];
    outline->is_ordinary = marker <= FL_PROGRESSIVE_FRAME && frame[0] == 8;
    outline->is_progressive = marker % 4 == 2;
    if (frame[5] > FL_MOST_CHANNELS || size < 6 + 3 * frame[5]) return;
    outline->channels = frame[5];
    for (int c = 0; c < outline->channels; c++) {
        const uint8_t *channel = frame + 6 + 3 * c;
        int across = channel[1] >> 4, down = channel[1] & 15;
        if (across > outline->greatest_sampling) outline->greatest_sampling = across;
        if (down > outline->greatest_sampling) outline->greatest_sampling = down;
        outline->channel_ids[c] = channel[0];
    }
}

/* A scan has its number of channels and two bytes for each. If it is progressive, its first and
 * last coefficient follow, and then how many low bits were to come before it and are after it. */
static inline void fl_outline_scan(fl_jpeg_outline *outline, const uint8_t *scan, int64_t size) {
    outline->scans++;
    if (size < 1 || size < 4 + 2 * scan[0]) return;
    const uint8_t *band = scan + 1 + 2 * scan[0];
    int first = 0, last = FL_COEFFICIENTS - 1, before = 0, after = 0;
    if (outline->is_progressive) {
        first = band[0];
        last = band[1] < last ? band[1] : last;
        before = band[2] >> 4;
        after = band[2] & 15;
    }
    /* Some encoders give all channels one id, and then their order tells them apart. */
    int c = 0;
    for (int i = 0; i < scan[0]; i++, c++) {
        for (int tried = 0; tried < outline->channels; tried++, c++)
            if (outline->channel_ids[c % outline->channels] == scan[1 + 2 * i]) break;
        if (!outline->channels) return;
        uint8_t *to_come = outline->bits_to_come[c % outline->channels];
        for (int k = first; k <= last; k++) {
            if (before && before < to_come[k]) outline->has_gap = 1;
            to_come[k] = (uint8_t)after;
        }
    }
}

static inline void fl_outline_coverage(fl_jpeg_outline *outline) {
    static const uint8_t none[FL_COEFFICIENTS] = {0};
    outline->has_every_bit = outline->channels > 0;
    for (int c = 0; c < outline->channels; c++) {
        /* An encoder may leave out fine detail, but not the first coefficient, a block's mean. */
        if (outline->bits_to_come[c][0] == FL_UNSEEN) outline->has_gap = 1;
        if (memcmp(outline->bits_to_come[c], none, sizeof none)) outline->has_every_bit = 0;
    }
}

/* Segments are stepped over, so that the end marker of a thumbnail in one can't hide a cut. */
static inline void fl_outline_jpeg(fl_jpeg_outline *outline, const uint8_t *data, int64_t size) {
    int64_t at = 2, restarts = 0;
    int has_restarts = 0, is_in_scan = 0, has_huffman_codes = 0;
    memset(outline, 0, sizeof *outline);
    memset(outline->bits_to_come, FL_UNSEEN, sizeof outline->bits_to_come);
    while (at < size - 1) {
        const uint8_t *found = (const uint8_t *)memchr(data + at, 0xff, (size_t)(size - 1 - at));
        at = found ? found - data + 1 : size;
        if (!found) break;
        int marker = found[1];
        /* Stuffed bytes and fill bytes are no markers. */
        if (marker < FL_BASELINE_FRAME || marker == 0xff || marker == FL_START_OF_IMAGE) continue;
        if (marker >= FL_FIRST_RESTART && marker <= FL_LAST_RESTART) {
            if (has_restarts && is_in_scan && marker != FL_FIRST_RESTART + restarts++ % 8)
                outline->has_gap = 1;
            continue;
        }
        outline->has_end_marker = marker == FL_END_OF_IMAGE;
        if (outline->has_end_marker || size - at < 3) break;
        int64_t length = found[2] << 8 | found[3];
        if (length > size - at - 1) break;
        const uint8_t *segment = found + 4;
        is_in_scan = marker == FL_START_OF_SCAN;
        if (is_in_scan) {
            fl_outline_scan(outline, segment, length - 2);
            restarts = 0;
        } else if (marker == FL_RESTART_INTERVAL && length >= 4) {
            has_restarts = segment[0] || segment[1];
        } else if (marker == FL_EXIF_SEGMENT && !outline->orientation) {
            outline->orientation = fl_exif_orientation(segment, length - 2);
        } else if (fl_is_frame(marker)) {
            if (!outline->width) has_huffman_codes = marker < FL_RESERVED;
            fl_outline_frame(outline, marker, segment, length - 2);
        }
        at += 1 + length;
    }
    fl_outline_coverage(outline);
    /* Huffman codes take at least a bit for each block, even of a subsampled channel. */
    outline->has_too_few_bytes =
        has_huffman_codes && at < outline->height * outline->width / (8 * 256);
}

#endif
