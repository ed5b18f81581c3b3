/* Calling a libjpeg-turbo that is found at run time, to decode only what a crop needs.
 *
 * The build has no libjpeg header, so the parts of its binary interface that are used are declared
 * here. They are the same in versions 6.2 and 8, and the library itself refuses a caller whose
 * version or struct size differs from its own.
 */
#ifndef FL_JPEG_H
#define FL_JPEG_H

#include <setjmp.h>

#include "jpeg_outline.h"
#include "resample.h"

#define FL_JPEG_MESSAGE 200
#define FL_JPEG_PIXELS_BETWEEN_POLLS (1 << 26)
enum { FL_JPEG_GREY = 1, FL_JPEG_RGB, FL_JPEG_YCBCR, FL_JPEG_CMYK, FL_JPEG_YCCK };
enum { FL_JPEG_STOPPED = -2, FL_JPEG_REFUSED, FL_JPEG_NO_MEMORY, FL_JPEG_DONE };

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

/* This is libjpeg's jpeg_progress_mgr. */
typedef struct {
    void (*report)(fl_jpeg *);
    int64_t rest[4];
} fl_jpeg_progress;

/* Lets a long decode be stopped. `poll` returns -1 to stop it. */
typedef struct {
    int (*poll)(void);
    int64_t pixels_since_poll;
} fl_jpeg_watch;

/* The addresses of the library's functions, in the order of JPEG_FUNCTIONS in decoding.pyx. */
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
    void *unused_memory;
    fl_jpeg_progress *progress;
    void *unused_client;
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
    fl_jpeg_progress own_progress;
    fl_jpeg_watch *watch;
    jmp_buf escape;
    int failure;
    char *message;
};

static void fl_jpeg_fail(fl_jpeg *jpeg) {
    jpeg->errors->format(jpeg, jpeg->message);
    /* Neither is the image's fault. The second comes from the limit that JPEGMEM sets. */
    if (strstr(jpeg->message, "Insufficient memory") || strstr(jpeg->message, "Backing store"))
        jpeg->failure = FL_JPEG_NO_MEMORY;
    longjmp(jpeg->escape, 1);
}

/* The library calls this for every few rows of every scan. */
static void fl_jpeg_report(fl_jpeg *jpeg) {
    fl_jpeg_watch *watch = jpeg->watch;
    watch->pixels_since_poll += 16 * (int64_t)jpeg->width;
    if (watch->pixels_since_poll < FL_JPEG_PIXELS_BETWEEN_POLLS) return;
    watch->pixels_since_poll = 0;
    if (watch->poll() == 0) return;
    jpeg->failure = FL_JPEG_STOPPED;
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
 * `work` returns, or why it was given up, with the library's complaint in `message`. */
static int fl_with_decoder(const fl_jpeg_library *library, fl_jpeg *jpeg, char *message,
                           int (*work)(const fl_jpeg_functions *, fl_jpeg *, void *), void *job) {
    int result;
    memset(jpeg, 0, sizeof *jpeg);
    jpeg->failure = FL_JPEG_REFUSED;
    jpeg->errors = library->call.std_error(&jpeg->own_errors);
    jpeg->errors->fail = fl_jpeg_fail;
    jpeg->errors->warn = fl_jpeg_warn;
    jpeg->message = message;
    if (setjmp(jpeg->escape)) {
        result = jpeg->failure;
    } else {
        library->call.create(jpeg, library->version, library->struct_size);
        result = work ? work(&library->call, jpeg, job) : FL_JPEG_DONE;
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
        if (fl_with_decoder(library, &jpeg, message, NULL, NULL) == FL_JPEG_DONE) return 1;
    }
    return 0;
}

/* Decoding at 1/2, 1/4 or 1/8 of the size averages square blocks, which is a coarser filter than
 * the triangle. These bounds leave the triangle enough to do that even photographs of fine texture
 * stay within 2 grey levels of Pillow's result. */
static inline int fl_allowed_shrink(const fl_crop *crop) {
    double y = fl_pitch(&crop->y), x = fl_pitch(&crop->x), pitch = y < x ? y : x;
    if (crop->x.filter == FL_NEAREST) return 1;
    /* A cubic keeps more fine detail, so it needs more to be left. */
    if (crop->x.filter == FL_BICUBIC) pitch /= 1.5;
    return pitch >= 16 ? 8 : pitch >= 8 ? 4 : pitch >= 3.5 ? 2 : 1;
}

/* A reduced image has its colours reduced further still. That shows unless they are chroma of at
 * least half the resolution, and libjpeg-turbo 2 also misplaces the crop of a 4x2 image. */
static inline int fl_can_shrink(const fl_jpeg_outline *outline, int stored_colours) {
    int has_chroma = stored_colours == FL_JPEG_YCBCR || stored_colours == FL_JPEG_YCCK;
    if (stored_colours == FL_JPEG_GREY) return 1;
    return outline->greatest_sampling <= (has_chroma ? 2 : 1);
}

typedef struct {
    const uint8_t *data;
    int64_t size;
    const fl_jpeg_outline *outline;
    fl_jpeg_watch *watch;
    /* The crops are those of the image after it is turned by `orientation`. */
    int orientation;
    fl_crop *crops;
    int64_t crop_count;
    fl_picture *picture;
    fl_scratch *scratch;
} fl_jpeg_job;

static inline int fl_shrink_for_all(const fl_jpeg_job *job) {
    int64_t shrink = 8;
    for (int64_t i = 0; i < job->crop_count; i++)
        shrink = fl_min(shrink, fl_allowed_shrink(job->crops + i));
    return (int)shrink;
}

/* Notes the shrink in one axis of each crop, and returns what they need of the `stored` pixels. */
static inline fl_span fl_stored_reach(const fl_jpeg_job *job, int is_y, int64_t stored,
                                      int is_mirrored, int shrink) {
    int64_t reduced = (stored + shrink - 1) / shrink;
    fl_span all = {reduced, 0};
    for (int64_t i = 0; i < job->crop_count; i++) {
        fl_axis *axis = is_y ? &job->crops[i].y : &job->crops[i].x;
        axis->shrink = shrink;
        /* The last reduced pixel reaches past the image, and mirroring makes it the first. */
        if (is_mirrored) axis->start += reduced * shrink - stored;
        fl_span reach = fl_reach(axis);
        if (reach.first < all.first) all.first = reach.first;
        if (reach.stop > all.stop) all.stop = reach.stop;
    }
    fl_span mirrored = {reduced - all.stop, reduced - all.first};
    return is_mirrored ? mirrored : all;
}

/* Turns the first three bytes of each CMYK pixel into RGB, as Pillow does. JPEG files store inks
 * inverted, so 255 means none. */
static inline void fl_mix_inks(uint8_t *pixel, int64_t count) {
    for (; count--; pixel += 4)
        for (int c = 0; c < 3; c++) pixel[c] = (uint8_t)((pixel[c] * pixel[3] + 127) / 255);
}

static int fl_decode_reach(const fl_jpeg_functions *call, fl_jpeg *jpeg, void *argument) {
    const fl_jpeg_job *job = (const fl_jpeg_job *)argument;
    jpeg->watch = job->watch;
    jpeg->own_progress.report = fl_jpeg_report;
    jpeg->progress = &jpeg->own_progress;
    call->mem_src(jpeg, job->data, (unsigned long)job->size);
    call->read_header(jpeg, 1);
    int channels = jpeg->channels == 1 || jpeg->channels == 4 ? jpeg->channels : 3;
    int shrink = fl_can_shrink(job->outline, jpeg->stored_colours) ? fl_shrink_for_all(job) : 1;
    jpeg->wanted_colours =
        channels == 1 ? FL_JPEG_GREY : channels == 3 ? FL_JPEG_RGB : FL_JPEG_CMYK;
    jpeg->scale_above = 1;
    jpeg->scale_below = (unsigned)shrink;
    if (jpeg->height != job->outline->height || jpeg->width != job->outline->width) {
        strcpy(jpeg->message, "Its headers disagree about its size");
        return FL_JPEG_REFUSED;
    }
    call->start(jpeg);

    /* Cropping the scanlines changes the library's width. */
    int64_t whole_width = jpeg->scaled_width;
    fl_turn turn = fl_turn_of(job->orientation);
    fl_span rows = fl_stored_reach(job, !turn.transposes, jpeg->height, turn.mirrors_y, shrink);
    fl_span columns = fl_stored_reach(job, turn.transposes, jpeg->width, turn.mirrors_x, shrink);
    /* Colour is interpolated between neighbours, so the columns at the edge need theirs too. */
    unsigned left = (unsigned)fl_clamp(columns.first - 4, 0, columns.first);
    unsigned width = (unsigned)fl_min(columns.stop + 4, whole_width) - left;
    call->crop_scanline(jpeg, &left, &width);
    int64_t step = (int64_t)width * channels, count = rows.stop - rows.first;
    uint8_t *pixels = fl_reserve(job->scratch, step * count);
    if (!pixels) return FL_JPEG_NO_MEMORY;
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
    *job->picture = fl_turned(picture, job->orientation, jpeg->scaled_height, whole_width);
    return FL_JPEG_DONE;
}

/* Decodes what the crops need into the scratch, and notes in each how far the image was reduced.
 * With FL_JPEG_REFUSED, the library's complaint is in `message`. */
static inline int fl_decode_jpeg(const fl_jpeg_library *library, fl_jpeg_job *job, char *message) {
    fl_jpeg jpeg;
    return fl_with_decoder(library, &jpeg, message, fl_decode_reach, job);
}

#endif
