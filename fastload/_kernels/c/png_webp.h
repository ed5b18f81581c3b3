/* Calling a libpng and a libwebp that are found at run time, to decode whole images of 8 bits.
 *
 * Both have only opaque structs, so their functions are all that is declared here. An image that
 * they refuse goes to Pillow, which either decodes it or says what is wrong.
 */
#ifndef FL_PNG_WEBP_H
#define FL_PNG_WEBP_H

#include <setjmp.h>

#include "image_header.h"

typedef void fl_png_complaint(void *png, const char *message);

/* The addresses of the functions, in the order of PNG_FUNCTIONS in decoding.pyx. */
typedef struct {
    void *(*create)(const char *version, void *state, fl_png_complaint *, fl_png_complaint *);
    void *(*create_info)(void *png);
    void (*destroy)(void **png, void **info, void **end_info);
    void (*set_read)(void *png, void *state, void (*read)(void *png, uint8_t *to, size_t size));
    void (*keep_unknown)(void *png, int keep, const uint8_t *types, int count);
    void (*read_info)(void *png, void *info);
    void (*expand)(void *png);
    void (*unpack)(void *png);
    void (*strip_alpha)(void *png);
    int (*deinterlace)(void *png);
    void (*update_info)(void *png, void *info);
    size_t (*row_size)(void *png, void *info);
    void (*read_row)(void *png, uint8_t *row, uint8_t *unused);
    void (*read_end)(void *png, void *info);
    void *(*error_state)(void *png);
    void *(*read_state)(void *png);
} fl_png_library;

typedef struct {
    uint8_t *(*decode_rgb)(const uint8_t *data, size_t size, uint8_t *to, size_t room, int step);
} fl_webp_library;

/* libpng gives a callback only its own struct, so the way from there to the state is global. */
static fl_png_library fl_libpng;
static fl_webp_library fl_libwebp;

typedef struct {
    const uint8_t *data;
    int64_t left;
    void *png, *info;
    jmp_buf escape;
} fl_png_state;

/* A warning, too, may be about damage. */
static void fl_png_fail(void *png, const char *message) {
    (void)message;
    longjmp(((fl_png_state *)fl_libpng.error_state(png))->escape, 1);
}

static void fl_png_read(void *png, uint8_t *to, size_t size) {
    fl_png_state *state = (fl_png_state *)fl_libpng.read_state(png);
    if (size > (size_t)state->left) longjmp(state->escape, 1);
    memcpy(to, state->data, size);
    state->data += size;
    state->left -= (int64_t)size;
}

static int fl_read_png_rows(fl_png_state *state, uint8_t *pixels, int64_t height, int64_t step,
                            int as_ids) {
    const fl_png_library *call = &fl_libpng;
    if (setjmp(state->escape)) return 0;
    state->png = call->create("1.6.0", state, fl_png_fail, fl_png_fail);
    state->info = state->png ? call->create_info(state->png) : NULL;
    if (!state->info) return 0;
    call->set_read(state->png, state, fl_png_read);
    /* This passes over every chunk that the pixels don't depend on. */
    call->keep_unknown(state->png, 1, NULL, -1);
    call->read_info(state->png, state->info);
    if (as_ids) call->unpack(state->png);
    else call->expand(state->png);
    call->strip_alpha(state->png);
    int passes = call->deinterlace(state->png);
    call->update_info(state->png, state->info);
    if (call->row_size(state->png, state->info) != (size_t)step) return 0;
    for (int64_t row = 0; row < passes * height; row++)
        call->read_row(state->png, pixels + row % height * step, NULL);
    call->read_end(state->png, state->info);
    return 1;
}

static inline int fl_decode_png(const uint8_t *data, int64_t size, uint8_t *pixels, int64_t height,
                                int64_t step, int as_ids) {
    fl_png_state state;
    state.data = data;
    state.left = size;
    state.png = state.info = NULL;
    int is_decoded = fl_read_png_rows(&state, pixels, height, step, as_ids);
    fl_libpng.destroy(&state.png, &state.info, NULL);
    return is_decoded;
}

/* Decodes a PNG or a WebP into `scratch`, and returns whether that worked. With `as_ids`, a pixel
 * is its stored grey level or palette index. The header's size must be within the limit. */
static inline int fl_decode_whole(const fl_image_header *header, const uint8_t *data, int64_t size,
                                  int as_ids, fl_picture *picture, fl_scratch *scratch) {
    int is_png = header->kind == FL_PNG && header->depth <= 8 && fl_libpng.create;
    int is_webp = header->kind == FL_WEBP && fl_libwebp.decode_rgb &&
                  size >= 8 + fl_unsigned_at(data + 4, 4, 0);
    int has_colour = is_webp || (header->colour_type & FL_PNG_COLOUR);
    if (as_ids && header->colour_type & FL_PNG_PALETTE) has_colour = 0;
    if (!(is_png || is_webp) || (as_ids && has_colour)) return 0;
    int64_t channels = has_colour ? 3 : 1, step = channels * header->width;
    uint8_t *pixels = fl_reserve(scratch, step * header->height);
    if (!pixels) return 0;
    fl_picture whole = {pixels, 0, 0, step, channels, has_colour};
    *picture = whole;
    if (is_png) return fl_decode_png(data, size, pixels, header->height, step, as_ids);
    size_t room = (size_t)(step * header->height);
    return fl_libwebp.decode_rgb(data, (size_t)size, pixels, room, (int)step) != NULL;
}

#endif
