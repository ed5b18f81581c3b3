/* The one reader of untrusted bytes. Each function checks bounds, advances, and says if it could. */
#ifndef FL_CURSOR_H
#define FL_CURSOR_H

#include "cpu.h"

typedef struct {
    const uint8_t *at, *end;
} fl_cursor;

/* Protobuf's wire types, and its limit on nesting. */
enum { FL_VARINT, FL_FIXED64, FL_DELIMITED, FL_GROUP, FL_GROUP_END, FL_FIXED32 };
#define FL_DEEPEST_GROUP 100

FL_INLINE int64_t fl_left(const fl_cursor *cursor) { return cursor->end - cursor->at; }

FL_INLINE int fl_take(fl_cursor *cursor, uint64_t size, fl_cursor *part) {
    if (size > (uint64_t)fl_left(cursor)) return 0;
    part->at = cursor->at;
    part->end = cursor->at += size;
    return 1;
}

/* Points `part` at whole[start:end]. */
FL_INLINE int fl_cut(fl_cursor whole, uint64_t start, uint64_t end, fl_cursor *part) {
    return start <= end && fl_take(&whole, start, part) && fl_take(&whole, end - start, part);
}

FL_INLINE int fl_varint(fl_cursor *cursor, uint64_t *value) {
    uint64_t total = 0;
    for (int shift = 0; cursor->at < cursor->end && shift < 70; shift += 7) {
        uint64_t byte = *cursor->at++;
        total |= (byte & 0x7f) << shift;
        if (byte < 0x80) {
            *value = total;
            return 1;
        }
    }
    return 0;
}

FL_INLINE int fl_delimited(fl_cursor *cursor, fl_cursor *part) {
    uint64_t size;
    return fl_varint(cursor, &size) && fl_take(cursor, size, part);
}

static inline int fl_any_field(fl_cursor *cursor, uint64_t *tag, fl_cursor *body, int depth) {
    uint64_t inner;
    if (!fl_varint(cursor, tag) || *tag < 8 || *tag > UINT32_MAX) return 0;
    switch (*tag & 7) {
    case FL_DELIMITED: return fl_delimited(cursor, body);
    case FL_FIXED32: return fl_take(cursor, 4, body);
    case FL_FIXED64: return fl_take(cursor, 8, body);
    case FL_VARINT:
        body->at = cursor->at;
        if (!fl_varint(cursor, &inner)) return 0;
        body->end = cursor->at;
        return 1;
    case FL_GROUP:
        while (depth < FL_DEEPEST_GROUP && fl_any_field(cursor, &inner, body, depth + 1))
            if ((inner & 7) == FL_GROUP_END) return inner == *tag + 1;
        return 0;
    default: return (*tag & 7) == FL_GROUP_END && depth;
    }
}

/* Reads one protobuf field. `body` spans its value, whatever the wire type. */
FL_INLINE int fl_field(fl_cursor *cursor, uint64_t *tag, fl_cursor *body) {
    if (fl_left(cursor) && (*cursor->at & 0x87) == FL_DELIMITED && *cursor->at >= 8) {
        *tag = *cursor->at++;
        return fl_delimited(cursor, body);
    } else {
        /* The rare case works on copies, so that the caller's cursors can stay in registers. */
        fl_cursor rest = {cursor->at, cursor->end}, value = {rest.at, rest.at};
        uint64_t found = 0;
        int valid = fl_any_field(&rest, &found, &value, 0);
        cursor->at = rest.at;
        body->at = value.at;
        body->end = value.end;
        *tag = found;
        return valid;
    }
}

/* Reads a Features entry of under 128 bytes that is laid out as every writer does it:
 *
 *     0A size   0A size name   12 size   KIND size   0A size values
 *
 * Returns the kind, or 0, without advancing, for anything else. One comparison checks the last
 * three headers, which is most of the parsing that a table of scalars needs. */
FL_INLINE int fl_usual_entry(fl_cursor *cursor, fl_cursor *name, fl_cursor *values) {
    fl_cursor rest = {cursor->at, cursor->end}, head, entry;
    uint64_t size, kind, headers;
    if (!fl_take(&rest, 4, &head) || (fl_get_u32(head.at, 0) & 0x00ff80ff) != 0x000a000a) return 0;
    if (!fl_take(&rest, (uint64_t)head.at[1] - 2, &entry) || !fl_take(&entry, head.at[3], name) ||
        !fl_take(&entry, 6, &head))
        return 0;
    size = (uint64_t)fl_left(&entry);
    headers = fl_get_u64(head.at - 2, 0) >> 16;
    kind = headers >> 19 & 3;
    if (headers != 0x000a02020412u + (kind << 19) + size * 0x010001000100u || !kind) return 0;
    values->at = entry.at;
    values->end = cursor->at = entry.end;
    return (int)kind;
}

#endif
