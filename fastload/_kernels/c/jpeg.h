/* Calling a libjpeg-turbo that is found at run time, to decode only what a crop needs.
 *
 * The build has no libjpeg header, so the parts of its binary interface that are used are declared
 * here. They are the same in versions 6.2 and 8, and the library itself refuses a caller whose
 * version or struct size differs from its own.
 */
#ifndef FL_JPEG_H
#define FL_JPEG_H

#include <setjmp.h>

#include "resample.h"

#define FL_JPEG_MESSAGE 200
enum { FL_JPEG_GREY = 1, FL_JPEG_RGB = 2, FL_JPEG_CMYK = 4 };

typedef struct fl_jpeg fl_jpeg;

/* This is libjpeg's jpeg_error_mgr. */
typedef struct {
    void (*fail)(fl_jpeg *);
    void (*warn)(fl_jpeg *, int level);
    void (*print)(fl_jpeg *);
    void (*format)(fl_jpeg *, char *message);
    void (*reset)(fl_jpeg *);
    int64_t rest[32];
} fl_jpeg_errors;

/* The addresses of the library's functions, in the order of FUNCTIONS in pixels.pyx. */
typedef struct {
    fl_jpeg_errors *(*std_error)(fl_jpeg_errors *);
    void (*create)(fl_jpeg *, int version, size_t size);
    void (*destroy)(fl_jpeg *);
    void (*mem_src)(fl_jpeg *, const uint8_t *, unsigned long);
    int (*read_header)(fl_jpeg *, int require_image);
    int (*start)(fl_jpeg *);
    void (*crop_scanline)(fl_jpeg *, unsigned *left, unsigned *width);
    unsigned (*skip_scanlines)(fl_jpeg *, unsigned count);
    unsigned (*read_scanlines)(fl_jpeg *, uint8_t **rows, unsigned count);
} fl_jpeg_functions;

typedef struct {
    fl_jpeg_functions call;
    int version;
    size_t struct_size;
} fl_jpeg_library;

struct fl_jpeg {
    /* This much is libjpeg's jpeg_decompress_struct, with room to spare. */
    fl_jpeg_errors *errors;
    void *unused_pointers[3];
    int unused_state[2];
    void *source;
    unsigned width, height;
    int channels, stored_colours, wanted_colours;
    unsigned scale_above, scale_below;
    double unused_gamma;
    int unused_options[12];
    unsigned scaled_width, scaled_height;
    int64_t rest[112];
    /* The library knows nothing of what follows. */
    fl_jpeg_errors own_errors;
    jmp_buf escape;
    char *message;
};

static void fl_jpeg_fail(fl_jpeg *jpeg) {
    jpeg->errors->format(jpeg, jpeg->message);
    longjmp(jpeg->escape, 1);
}

/* The library only warns when it makes up pixels for damaged data. Stray bytes between segments,
 * which many cameras write, lose nothing. Message numbers vary between builds, and texts do not. */
static void fl_jpeg_warn(fl_jpeg *jpeg, int level) {
    if (level >= 0) return;
    jpeg->errors->format(jpeg, jpeg->message);
    if (strstr(jpeg->message, "Premature") ||
        (strstr(jpeg->message, "Corrupt") && !strstr(jpeg->message, "extraneous")))
        longjmp(jpeg->escape, 1);
}

/* Runs `work` on a new decoder, so that no table is left over from another image. Returns what
 * `work` returns, or -1 with the library's complaint in `message`. */
static int fl_with_decoder(const fl_jpeg_library *library, fl_jpeg *jpeg, char *message,
                           int (*work)(const fl_jpeg_functions *, fl_jpeg *, void *), void *job) {
    volatile int result = -1;
    memset(jpeg, 0, sizeof *jpeg);
    jpeg->errors = library->call.std_error(&jpeg->own_errors);
    jpeg->errors->fail = fl_jpeg_fail;
    jpeg->errors->warn = fl_jpeg_warn;
    jpeg->message = message;
    if (!setjmp(jpeg->escape)) {
        library->call.create(jpeg, library->version, library->struct_size);
        result = work ? work(&library->call, jpeg, job) : 1;
    }
    library->call.destroy(jpeg);
    return result;
}

/* Returns whether the library has one of the two binary interfaces that are declared above. */
static inline int fl_jpeg_connect(fl_jpeg_library *library, const void *addresses) {
    static const int known[2][2] = {{62, 632}, {80, 656}};
    char message[FL_JPEG_MESSAGE];
    fl_jpeg jpeg;
    memcpy(&library->call, addresses, sizeof library->call);
    for (int i = 0; i < 2; i++) {
        library->version = known[i][0];
        library->struct_size = (size_t)known[i][1];
        if (fl_with_decoder(library, &jpeg, message, NULL, NULL) == 1) return 1;
    }
    return 0;
}

/* What a JPEG's markers say about it. */
typedef struct {
    int64_t height, width, scans;
    int is_whole, is_ordinary;
} fl_jpeg_outline;

/* Follows the markers from the start of the image to its end marker. A decoder that stops below the
 * crop would never notice a cut, and the end of an embedded thumbnail must not hide one. */
static inline fl_jpeg_outline fl_outline_jpeg(const uint8_t *data, int64_t size) {
    fl_jpeg_outline outline = {0, 0, 0, 0, 0};
    int64_t at = 2, least_size = 0;
    while (at < size - 1) {
        const uint8_t *found = (const uint8_t *)memchr(data + at, 0xff, (size_t)(size - 1 - at));
        if (!found) break;
        int marker = found[1];
        at = found - data + 1;
        if (marker == 0xd9) {
            outline.is_whole = at >= least_size;
            break;
        }
        /* Stuffed bytes, fill bytes and restart markers have no length. */
        if (marker < 0xc0 || marker == 0xff || (marker >= 0xd0 && marker <= 0xd8)) continue;
        if (size - at < 3) break;
        int64_t length = found[2] << 8 | found[3];
        if (length > size - at - 1) break;
        int is_frame = marker < 0xd0 && marker != 0xc4 && marker != 0xc8 && marker != 0xcc;
        if (is_frame && length >= 8 && !outline.width) {
            outline.height = found[5] << 8 | found[6];
            outline.width = found[7] << 8 | found[8];
            outline.is_ordinary = marker <= 0xc2 && found[4] == 8;
            /* Huffman codes take at least a bit for each block, even of a subsampled channel. */
            if (marker < 0xc8) least_size = outline.height * outline.width / (8 * 256);
        }
        outline.scans += marker == 0xda;
        at += 1 + length;
    }
    return outline;
}

/* Decoding at 1/2, 1/4 or 1/8 of the size averages square blocks, which is a coarser filter than
 * the triangle. These bounds leave the triangle enough to do that even photographs of fine texture
 * stay within 2 grey levels of Pillow's result. */
static inline int fl_allowed_shrink(const fl_crop *crop) {
    double y = fl_pitch(&crop->y), x = fl_pitch(&crop->x), pitch = y < x ? y : x;
    return pitch >= 16 ? 8 : pitch >= 8 ? 4 : pitch >= 3.5 ? 2 : 1;
}

typedef struct {
    const uint8_t *data;
    int64_t size, height, width;
    fl_crop *crop;
    fl_picture *picture;
    fl_scratch *scratch;
} fl_jpeg_job;

/* Turns the first three bytes of each CMYK pixel into RGB, as Pillow does. JPEG files store inks
 * inverted, so 255 means none. */
static inline void fl_mix_inks(uint8_t *pixel, int64_t count) {
    for (; count--; pixel += 4)
        for (int c = 0; c < 3; c++) pixel[c] = (uint8_t)((pixel[c] * pixel[3] + 127) / 255);
}

static int fl_decode_reach(const fl_jpeg_functions *call, fl_jpeg *jpeg, void *argument) {
    const fl_jpeg_job *job = (const fl_jpeg_job *)argument;
    fl_axis *y = &job->crop->y, *x = &job->crop->x;
    call->mem_src(jpeg, job->data, (unsigned long)job->size);
    call->read_header(jpeg, 1);
    int channels = jpeg->channels == 1 || jpeg->channels == 4 ? jpeg->channels : 3;
    y->shrink = x->shrink = fl_allowed_shrink(job->crop);
    jpeg->wanted_colours =
        channels == 1 ? FL_JPEG_GREY : channels == 3 ? FL_JPEG_RGB : FL_JPEG_CMYK;
    jpeg->scale_above = 1;
    jpeg->scale_below = (unsigned)x->shrink;
    if (jpeg->height != job->height || jpeg->width != job->width) {
        strcpy(jpeg->message, "Its headers disagree about its size");
        return -1;
    }
    call->start(jpeg);

    /* Colour is interpolated between neighbours, so the columns at the edge need theirs too. */
    fl_span rows = fl_reach(y), columns = fl_reach(x);
    unsigned left = (unsigned)fl_clamp(columns.first - 4, 0, columns.first);
    unsigned width = (unsigned)fl_min(columns.stop + 4, jpeg->scaled_width) - left;
    call->crop_scanline(jpeg, &left, &width);
    int64_t step = (int64_t)width * channels, count = rows.stop - rows.first;
    uint8_t *pixels = fl_reserve(job->scratch, step * count);
    if (!pixels) return 0;
    if (rows.first) call->skip_scanlines(jpeg, (unsigned)rows.first);
    for (int64_t done = 0; done < count;) {
        uint8_t *lines[4];
        int64_t wanted = fl_min(4, count - done);
        for (int64_t i = 0; i < wanted; i++) lines[i] = pixels + (done + i) * step;
        unsigned got = call->read_scanlines(jpeg, lines, (unsigned)wanted);
        if (!got) fl_jpeg_fail(jpeg);
        done += got;
    }
    if (channels == 4) fl_mix_inks(pixels, width * count);
    fl_picture picture = {pixels, rows.first, left, step, channels, channels > 1};
    *job->picture = picture;
    return 1;
}

/* Decodes what `crop` needs into `scratch`, and notes in `crop` how far the image was reduced.
 * Returns 1, or 0 if there is no memory, or -1 with the library's complaint in `message`. */
static inline int fl_decode_jpeg(const fl_jpeg_library *library, const uint8_t *data, int64_t size,
                                 const fl_jpeg_outline *outline, fl_crop *crop, fl_picture *picture,
                                 fl_scratch *scratch, char *message) {
    fl_jpeg_job job = {data, size, outline->height, outline->width, crop, picture, scratch};
    fl_jpeg jpeg;
    return fl_with_decoder(library, &jpeg, message, fl_decode_reach, &job);
}

#endif
