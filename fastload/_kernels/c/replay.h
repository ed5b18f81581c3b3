/* Decoding an Example of scalars that has the same keys, in the same order, as an earlier one.
 *
 * That is nearly every record of a table, and it needs no look-up and no bookkeeping. Anything
 * unexpected returns 0, and the general decoder starts the record again.
 */
#ifndef FL_REPLAY_H
#define FL_REPLAY_H

#include "cursor.h"
#include "varint.h"

enum { FL_FLOAT_KIND = 2, FL_INT64_KIND = 3 };

typedef struct {
    uint64_t head, mask; /* the name's tag, its size and its first six bytes */
    const uint8_t *name;
    int kind;
    uint8_t *column; /* NULL if the key isn't wanted */
} fl_expected;

static inline fl_expected fl_expect(fl_cursor name, int kind, uint8_t *column) {
    fl_expected key = {0, 0, name.at, kind, column};
    int64_t size = fl_min(fl_left(&name), 6);
    memcpy(&key.head, name.at, (size_t)size);
    key.head = key.head << 16 | (uint64_t)fl_left(&name) << 8 | 0x0a;
    key.mask = UINT64_MAX >> (48 - 8 * size);
    return key;
}

/* Compares two names of more than 6 bytes whose first 6 are equal. */
FL_INLINE int fl_same_rest(const uint8_t *a, const uint8_t *b, int64_t size) {
    if (size <= 10) return fl_get_u32(a + size - 4, 0) == fl_get_u32(b + size - 4, 0);
    for (int64_t at = 6; at < size - 8; at += 8)
        if (fl_get_u64(a + at, 0) != fl_get_u64(b + at, 0)) return 0;
    return fl_get_u64(a + size - 8, 0) == fl_get_u64(b + size - 8, 0);
}

/* Writes the values to row `row` of their columns, which must have room. */
static inline int fl_replay(const fl_expected *keys, int count, fl_cursor payload, int64_t row) {
    fl_cursor entries, name, values;
    uint64_t tag, value;
    if (!fl_field(&payload, &tag, &entries) || tag != 0x0a || fl_left(&payload)) return 0;
    for (const fl_expected *key = keys; key < keys + count; key++) {
        int64_t size;
        /* A usual entry has six more bytes after its name, so this word is within it. */
        if (fl_usual_entry(&entries, &name, &values) != key->kind ||
            (fl_get_u64(name.at - 2, 0) & key->mask) != key->head)
            return 0;
        size = fl_left(&name);
        if (size > 6 && !fl_same_rest(name.at, key->name, size)) return 0;
        if (!key->column) continue;
        if (key->kind == FL_FLOAT_KIND) {
            if (fl_left(&values) != 4) return 0;
            memcpy(key->column + 4 * row, values.at, 4);
        } else {
            if (!fl_lone_varint(values.end, fl_left(&values), &value) &&
                (!fl_varint(&values, &value) || fl_left(&values)))
                return 0;
            fl_put_u64(key->column, row, value);
        }
    }
    return !fl_left(&entries);
}

#endif
