/* Decoding an Example of scalars that has the same keys, in the same order, as an earlier one.
 *
 * That is nearly every record of a table. Given the size of its value, every other byte of an entry
 * (see fl_usual_entry) is then known, and is compared a word at a time. Anything unexpected returns
 * 0, and the general decoder starts the record again.
 */
#ifndef FL_REPLAY_H
#define FL_REPLAY_H

#include "cursor.h"
#include "varint.h"

enum { FL_FLOAT_KIND = 2, FL_INT64_KIND = 3 };

typedef struct {
    int64_t before;      /* the entry's bytes before its value: 4, the name, and 6 */
    const uint8_t *like; /* the earlier entry */
    uint64_t head;       /* the 8 bytes from the name's tag on, */
    uint64_t mask;       /* of which these are before the name's end */
    uint64_t tail;       /* the last 8 bytes before the value, were that empty */
    uint8_t *column;     /* NULL if the key isn't wanted */
    int kind;
} fl_expected;

/* What each byte of a value adds to the three sizes in `tail`. */
#define FL_TAIL_STEP 0x0100010001000000u

/* `name` is that of a usual entry which ends at `end`. */
static inline fl_expected fl_expect(fl_cursor name, const uint8_t *end, int kind, uint8_t *column) {
    fl_expected key = {4 + fl_left(&name) + 6, name.at - 4, 0, 0, 0, column, kind};
    key.mask = UINT64_MAX >> (48 - 8 * fl_min(fl_left(&name), 6));
    key.head = fl_get_u64(name.at - 2, 0) & key.mask;
    key.tail = fl_get_u64(name.end - 2, 0) - (uint64_t)(end - name.end - 6) * FL_TAIL_STEP;
    return key;
}

/* Writes the values to row `row` of their columns, which must have room. */
static inline int fl_replay(const fl_expected *keys, int count, fl_cursor payload, int64_t row) {
    fl_cursor entries, entry;
    uint64_t tag, value, wrong = 0;
    if (!fl_field(&payload, &tag, &entries) || tag != 0x0a || fl_left(&payload)) return 0;
    for (const fl_expected *key = keys; key < keys + count; key++) {
        int64_t size;
        if (fl_left(&entries) < 2 || !fl_take(&entries, 2 + (uint64_t)entries.at[1], &entry))
            return 0;
        size = fl_left(&entry) - key->before;
        if (size < 0) return 0;
        wrong |= (fl_get_u16(entry.at, 0) & 0x80ff) ^ 0x0a;
        wrong |= (fl_get_u64(entry.at + 2, 0) & key->mask) ^ key->head;
        wrong |= fl_get_u64(entry.end - size - 8, 0) ^ (key->tail + (uint64_t)size * FL_TAIL_STEP);
        /* Those two words cover a name of up to 8 bytes. */
        for (int64_t at = key->before - 16; at > 2; at -= 8)
            wrong |= fl_get_u64(entry.at + at, 0) ^ fl_get_u64(key->like + at, 0);
        if (!key->column) continue;
        if (key->kind == FL_FLOAT_KIND) {
            wrong |= (uint64_t)size ^ 4;
            memcpy(key->column + 4 * row, entry.end - 4, 4);
        } else {
            entry.at = entry.end - size;
            if (!fl_lone_varint(entry.end, size, &value) &&
                (!fl_varint(&entry, &value) || fl_left(&entry)))
                return 0;
            fl_put_u64(key->column, row, value);
        }
    }
    return !wrong && !fl_left(&entries);
}

#endif
