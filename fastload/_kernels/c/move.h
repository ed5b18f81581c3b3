/* Moving an N-dimensional box of elements from one layout to another, converting on the way.
 *
 * Two axes make a plane, and the others are looped over. A plane that needs no conversion is
 * copied. Otherwise it is cut into blocks, which are packed if they are strided, and converted.
 */
#ifndef FL_MOVE_H
#define FL_MOVE_H

#include "convert.h"
#include "copy.h"

/* numpy's most dimensions, and the record axis. */
#define FL_MOST_AXES 65
/* Wider elements are strings, which are only ever swapped, and skip the blocks' buffers. */
#define FL_WIDEST_PACKED 64

FL_INLINE int fl_only_copies(const fl_recipe *recipe) {
    return recipe->stored == recipe->wanted && !(recipe->swap | recipe->checked | recipe->scaling);
}

FL_INLINE int64_t fl_block_length(const fl_recipe *recipe) {
    if (recipe->stored_size > FL_WIDEST_PACKED) return 1;
    return recipe->stored_size > 8 ? FL_BLOCK * 8 / recipe->stored_size : FL_BLOCK;
}

/* Whether one step along `outer` is a whole run along `inner`, so that they act as one axis. */
FL_INLINE int fl_continues(fl_axis outer, fl_axis inner) {
    return outer.from == inner.from * inner.length && outer.to == inner.to * inner.length &&
           outer.index == inner.index * inner.length;
}

/* Finds the scale and shift of each element of a block. `spare` has room for both tables. */
static fl_factors fl_factors_of(const fl_recipe *recipe, fl_axis rows, fl_axis columns,
                                int64_t index, char *spare) {
    fl_factors by = {recipe->scale, recipe->shift, 0};
    int64_t size = recipe->scaling == FL_AFFINE32 ? 4 : 8, n = rows.length * columns.length;
    int in_order = columns.index == 1 && (rows.length == 1 || rows.index == columns.length);
    if (recipe->period <= 1) return by;
    if (in_order && (recipe->repeat == 1 || index % recipe->repeat + n <= recipe->repeat)) {
        /* Tables with a repeat of 1 go on for a block past their period. */
        int64_t skip = index / recipe->repeat % recipe->period * size;
        by.scale += skip;
        by.shift += skip;
        by.per_element = recipe->repeat == 1;
        return by;
    }
    for (int64_t i = 0, k = 0; i < rows.length; i++)
        for (int64_t j = 0; j < columns.length; j++, k++) {
            int64_t element = index + i * rows.index + j * columns.index;
            int64_t skip = element / recipe->repeat % recipe->period * size;
            memcpy(spare + k * size, recipe->scale + skip, (size_t)size);
            memcpy(spare + (FL_BLOCK + k) * size, recipe->shift + skip, (size_t)size);
        }
    by.scale = spare;
    by.shift = spare + FL_BLOCK * size;
    by.per_element = 1;
    return by;
}

FL_INLINE void fl_note_failure(fl_move *move, int64_t index, fl_number value) {
    if (move->failed < 0 || index < move->failed) {
        move->failed = index;
        move->value = value;
    }
}

/* Converts `n` elements that are consecutive in the source, the target and the index. */
static void fl_move_run(fl_move *move, char *to, const char *from, int64_t n, int64_t index) {
    const fl_recipe *recipe = move->recipe;
    int64_t size = recipe->scaling == FL_AFFINE32 ? 4 : 8, entry = 0, left = n;
    fl_factors by = {recipe->scale, recipe->shift, recipe->period > 1 && recipe->repeat == 1};
    fl_number value;
    if (recipe->period > 1) {
        entry = index / recipe->repeat % recipe->period;
        if (!by.per_element) left = recipe->repeat - index % recipe->repeat;
    }
    while (n) {
        int64_t some = fl_min(fl_min(n, left), fl_block_length(recipe)), failed;
        /* Streaming stores need an aligned target, which a short first block gives the others. */
        if (move->stream && n > 4 * FL_BLOCK && (uintptr_t)to % 16)
            some -= fl_min(some - 1, (int64_t)((uintptr_t)to % 16) / recipe->wanted_size);
        if (recipe->period > 1) {
            by.scale = recipe->scale + entry * size;
            by.shift = recipe->shift + entry * size;
        }
        failed = fl_convert(recipe, to, from, some, by, move->stream, move->ahead, &value);
        if (failed >= 0) {
            fl_note_failure(move, index + failed, value);
            return;
        }
        if (to) to += some * recipe->wanted_size;
        from += some * recipe->stored_size;
        index += some;
        n -= some;
        left -= some;
        if (by.per_element) {
            entry = (entry + some) % recipe->period;
        } else if (!left) {
            entry = entry + 1 == recipe->period ? 0 : entry + 1;
            left = recipe->repeat;
        }
    }
}

static void fl_move_block(fl_move *move, char *to, const char *from, fl_axis rows, fl_axis columns,
                          int64_t index) {
    const fl_recipe *recipe = move->recipe;
    double packed[FL_BLOCK], converted[FL_BLOCK], spare[2 * FL_BLOCK];
    int64_t in = recipe->stored_size, out = recipe->wanted_size, width = columns.length, failed;
    int direct = !to || (columns.to == out && (rows.length == 1 || rows.to == width * out));
    fl_factors by = fl_factors_of(recipe, rows, columns, index, (char *)spare);
    fl_number value;

    if (columns.from != in || (rows.length > 1 && rows.from != width * in)) {
        fl_axis down = {rows.length, rows.from, width * in, 0}, across = {width, columns.from, in, 0};
        fl_copy_plane((char *)packed, from, down, across, in, 0);
        from = (const char *)packed;
    }
    failed = fl_convert(recipe, direct ? to : (char *)converted, from, rows.length * width, by,
                        direct && move->stream, 0, &value);
    if (failed >= 0) {
        index += failed / width * rows.index + failed % width * columns.index;
        fl_note_failure(move, index, value);
    } else if (!direct) {
        fl_axis down = {rows.length, width * out, rows.to, 0}, across = {width, out, columns.to, 0};
        fl_copy_plane(to, (const char *)converted, down, across, out, 0);
    }
}

static void fl_move_plane(fl_move *move, char *to, const char *from, fl_axis rows, fl_axis columns,
                          int64_t index) {
    const fl_recipe *recipe = move->recipe;
    int64_t most = fl_block_length(recipe), width, height;
    if (fl_only_copies(recipe)) {
        fl_copy_plane(to, from, rows, columns, recipe->stored_size, move->stream);
        return;
    }
    if (recipe->stored_size > FL_WIDEST_PACKED) {
        for (int64_t i = 0; i < rows.length; i++)
            for (int64_t j = 0; j < columns.length; j++)
                fl_move_run(move, to + i * rows.to + j * columns.to,
                            from + i * rows.from + j * columns.from, 1, 0);
        return;
    }
    if (columns.length >= 64 && columns.index == 1 && columns.from == recipe->stored_size &&
        (!to || columns.to == recipe->wanted_size)) {
        for (int64_t i = 0; i < rows.length; i++)
            fl_move_run(move, to ? to + i * rows.to : NULL, from + i * rows.from, columns.length,
                        index + i * rows.index);
        return;
    }
    if (rows.length > 1 && rows.index < columns.index) {
        /* A block's first failure is the first in C order only if its rows are the outer axis. */
        fl_axis inner = rows;
        rows = columns;
        columns = inner;
    }
    width = fl_min(columns.length, most);
    if (fl_transposes(rows, columns) || (rows.length > 1 && fl_abs(rows.to) < fl_abs(columns.to)))
        width = fl_min(width, FL_TILE);
    height = most / width;

    for (int64_t i = 0; i < rows.length; i += height) {
        fl_axis down = rows, across = columns;
        down.length = fl_min(height, rows.length - i);
        for (int64_t j = 0; j < columns.length; j += width) {
            int64_t first = index + i * rows.index + j * columns.index;
            across.length = fl_min(width, columns.length - j);
            fl_move_block(move, to ? to + i * rows.to + j * columns.to : NULL,
                          from + i * rows.from + j * columns.from, down, across, first);
        }
    }
}

static void fl_move_planes(fl_move *move, char *to, const char *from, const fl_axis *axes, int count,
                           fl_axis rows, fl_axis columns, int64_t index) {
    if (!count) {
        fl_move_plane(move, to, from, rows, columns, index);
        return;
    }
    for (int64_t i = 0; i < axes->length; i++)
        fl_move_planes(move, to ? to + i * axes->to : NULL, from + i * axes->from, axes + 1,
                       count - 1, rows, columns, index + i * axes->index);
}

/* Removes and returns the axis with the shortest stride in the source, or in the target. */
FL_INLINE fl_axis fl_take_densest(fl_axis *axes, int *count, int in_source, fl_axis otherwise) {
    int best = *count - 1;
    if (!*count) return otherwise;
    for (int k = best - 1; k >= 0; k--)
        if (in_source ? fl_abs(axes[k].from) < fl_abs(axes[best].from)
                      : fl_abs(axes[k].to) < fl_abs(axes[best].to))
            best = k;
    otherwise = axes[best];
    for (--*count; best < *count; best++) axes[best] = axes[best + 1];
    return otherwise;
}

/* Moves `records` boxes. shape[0] is the record axis; `index` is the first element's. */
static void fl_move_records(fl_move *move, char *to, const char *from, const fl_axis *shape,
                            int rank, int64_t records, int64_t index) {
    fl_axis axes[FL_MOST_AXES], rows, columns;
    fl_axis single = {1, move->recipe->stored_size, move->recipe->wanted_size, 1};
    int count = 0;
    for (int k = 0; k < rank; k++) {
        fl_axis axis = shape[k];
        if (k == 0) axis.length = records;
        if (axis.length == 0) return;
        if (axis.length == 1) continue;
        if (count && fl_continues(axes[count - 1], axis)) axis.length *= axes[--count].length;
        axes[count++] = axis;
    }
    columns = fl_take_densest(axes, &count, 0, single);
    rows = fl_take_densest(axes, &count, 1, single);
    fl_move_planes(move, to, from, axes, count, rows, columns, index);
}

#endif
