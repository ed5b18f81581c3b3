/* Copying a two-dimensional block of items between any two layouts. */
#ifndef FL_COPY_H
#define FL_COPY_H

#include "cpu.h"
#include "types.h"

/* The side of a tile whose cache lines stay in L1 while it is transposed. */
#define FL_TILE 32

/* From about 2 KiB, glibc copies with `rep movsb`, which on AMD is slower than its vector loop.
 * The size is volatile so that the compiler doesn't make the same choice. */
static void fl_copy_in_pieces(char *to, const char *from, int64_t size) {
    const volatile int64_t piece = 2048;
    for (int64_t done = 0; done < size; done += piece)
        memcpy(to + done, from + done, (size_t)fl_min(piece, size - done));
}

FL_INLINE void fl_copy(char *to, const char *from, int64_t size) {
    if (size > 2048 && size < 64 << 10)
        fl_copy_in_pieces(to, from, size);
    else
        memcpy(to, from, (size_t)size);
}

/* Streaming stores go past the cache, which suits a result too large to stay there. */
#ifdef FL_X86
#define fl_finish_streaming _mm_sfence
FL_INLINE void fl_stream(char *to, const char *from, int64_t size) {
    int64_t head = (int64_t)((0 - (uintptr_t)to) & 15), done = head;
    /* Mixing ordinary and streaming stores in one cache line is slow, so it must be rare. */
    if ((head || size & 15) && size < 2048) {
        memcpy(to, from, (size_t)size);
        return;
    }
    if (head) memcpy(to, from, (size_t)head);
    for (; done + 16 <= size; done += 16)
        _mm_stream_si128((__m128i *)(to + done), _mm_loadu_si128((const __m128i *)(from + done)));
    if (done < size) memcpy(to + done, from + done, (size_t)(size - done));
}
#else
#define fl_finish_streaming() ((void)0)
#define fl_stream(to, from, size) memcpy(to, from, (size_t)(size))
#endif

FL_INLINE int fl_transposes(fl_axis rows, fl_axis columns) {
    return rows.length > 1 && fl_abs(rows.from) < fl_abs(columns.from);
}

/* A constant size turns each memcpy into one instruction. */
#define FL_BY_SIZE(size, function, ...) switch (size) { \
    case 1: function(__VA_ARGS__, 1); break; \
    case 2: function(__VA_ARGS__, 2); break; \
    case 4: function(__VA_ARGS__, 4); break; \
    case 8: function(__VA_ARGS__, 8); break; \
    case 12: function(__VA_ARGS__, 12); break; \
    case 16: function(__VA_ARGS__, 16); break; \
    case 24: function(__VA_ARGS__, 24); break; \
    case 32: function(__VA_ARGS__, 32); break; \
    default: function(__VA_ARGS__, (size_t)size); \
}

FL_INLINE void fl_copy_items(char *to, const char *from, fl_axis rows, fl_axis columns,
                             size_t size) {
    for (int64_t i = 0; i < rows.length; i++)
        for (int64_t j = 0; j < columns.length; j++)
            fl_copy(to + i * rows.to + j * columns.to, from + i * rows.from + j * columns.from,
                    (int64_t)size);
}

static void fl_copy_tile(char *to, const char *from, fl_axis rows, fl_axis columns, int64_t size) {
    if (columns.length < 8 && rows.length > columns.length) {
        fl_axis longer = rows;
        rows = columns;
        columns = longer;
    }
    FL_BY_SIZE(size, fl_copy_items, to, from, rows, columns)
}

/* Scattered items: the i-th goes from byte shift + positions[i] to row rows[i], or to row
 * first + i if `rows` is NULL. */
typedef struct {
    const int64_t *positions, *rows;
    int64_t count, shift, first;
} fl_picks;

FL_INLINE void fl_pick_items(char *to, int64_t stride, const char *from, fl_picks p, size_t size) {
    for (int64_t i = 0; i < p.count; i++)
        memcpy(to + stride * (p.rows ? p.rows[i] : p.first + i),
               from + (p.shift + p.positions[i]), size);
}

static inline void fl_pick(char *to, int64_t stride, const char *from, fl_picks picks, int64_t size) {
    FL_BY_SIZE(size, fl_pick_items, to, stride, from, picks)
}

static void fl_copy_plane(char *to, const char *from, fl_axis rows, fl_axis columns, int64_t size,
                          int stream) {
    int64_t height = FL_TILE, width = fl_transposes(rows, columns) ? FL_TILE : columns.length;
    if (columns.from == size && columns.to == size) {
        fl_axis single = {1, 0, 0, 0};
        size *= columns.length;
        if (stream && size >= 64)
            for (int64_t i = 0; i < rows.length; i++)
                fl_stream(to + i * rows.to, from + i * rows.from, size);
        else
            fl_copy_tile(to, from, single, rows, size);
        return;
    }
    if (columns.length < 8) height *= 8;
    for (int64_t i = 0; i < rows.length; i += height)
        for (int64_t j = 0; j < columns.length; j += width) {
            fl_axis down = rows, across = columns;
            down.length = fl_min(height, rows.length - i);
            across.length = fl_min(width, columns.length - j);
            fl_copy_tile(to + i * rows.to + j * columns.to, from + i * rows.from + j * columns.from,
                         down, across, size);
        }
}

#endif
