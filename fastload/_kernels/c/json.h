/* Reading JSON, strictly as RFC 8259 has it, from text that is known to be UTF-8.
 *
 * Each function skips white space, advances, and says if it could. Strings are unescaped where
 * they lie, which never makes one longer, so the text must be a writable copy.
 */
#ifndef FL_JSON_H
#define FL_JSON_H

#include "cursor.h"

#define FL_DEEPEST_JSON 32

/* Returns the next byte that isn't white space, without taking it, or -1 at the end. */
FL_INLINE int fl_json_peek(fl_cursor *text) {
    for (; text->at < text->end; text->at++) {
        uint8_t byte = *text->at;
        if (byte > ' ' || (byte != ' ' && byte != '\n' && byte != '\r' && byte != '\t')) return byte;
    }
    return -1;
}

FL_INLINE int fl_json_mark(fl_cursor *text, int mark) {
    if (fl_json_peek(text) != mark) return 0;
    text->at++;
    return 1;
}

/* Takes the next byte if it is one of two, with no white space before it. */
FL_INLINE int fl_json_either(fl_cursor *text, int one, int other) {
    if (!fl_left(text) || (*text->at != one && *text->at != other)) return 0;
    text->at++;
    return 1;
}

FL_INLINE int fl_json_word(fl_cursor *text, const char *word, int64_t size) {
    if (fl_json_peek(text) < 0 || fl_left(text) < size || memcmp(text->at, word, (size_t)size))
        return 0;
    text->at += size;
    return 1;
}

/* Returns the value of four hexadecimal digits, or -1. */
static inline int32_t fl_json_hex(fl_cursor *text) {
    fl_cursor digits;
    int32_t value = 0;
    if (!fl_take(text, 4, &digits)) return -1;
    for (int k = 0; k < 4; k++) {
        int byte = digits.at[k], letter = byte | 0x20;
        if (byte >= '0' && byte <= '9') value = 16 * value + byte - '0';
        else if (letter >= 'a' && letter <= 'f') value = 16 * value + letter - 'a' + 10;
        else return -1;
    }
    return value;
}

/* Returns the character that follows a backslash, or -1. Half a surrogate pair is no character. */
static inline int32_t fl_json_escape(fl_cursor *text) {
    int32_t high, low;
    for (int k = 0; k < 8; k++)
        if (fl_json_either(text, "\"\\/bfnrt"[k], -1)) return "\"\\/\b\f\n\r\t"[k];
    if (!fl_json_either(text, 'u', -1)) return -1;
    high = fl_json_hex(text);
    if (high < 0xd800 || high > 0xdfff) return high;
    if (high > 0xdbff || !fl_json_either(text, '\\', -1) || !fl_json_either(text, 'u', -1)) return -1;
    low = fl_json_hex(text);
    return low < 0xdc00 || low > 0xdfff ? -1 : 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00);
}

static inline uint8_t *fl_put_utf8(uint8_t *to, int32_t character) {
    int more = (character > 0x7f) + (character > 0x7ff) + (character > 0xffff);
    *to++ = (uint8_t)((more ? 0xff80 >> more : 0) | character >> 6 * more);
    while (more--) *to++ = (uint8_t)(0x80 | (character >> 6 * more & 0x3f));
    return to;
}

static inline int fl_json_string(fl_cursor *text, fl_cursor *value) {
    const uint8_t *at, *end = text->end;
    uint8_t *to;
    if (!fl_json_mark(text, '"')) return 0;
    /* Until the first escape, nothing has to move. */
    for (at = value->at = text->at; at < end && *at != '"' && *at != '\\' && *at >= ' ';) at++;
    text->at = at;
    to = (uint8_t *)at;
    while (fl_left(text) && *text->at != '"' && *text->at >= ' ') {
        if (fl_json_either(text, '\\', -1)) {
            int32_t character = fl_json_escape(text);
            if (character < 0) return 0;
            to = fl_put_utf8(to, character);
        } else {
            *to++ = *text->at++;
        }
    }
    value->end = to;
    return fl_json_either(text, '"', -1);
}

FL_INLINE int64_t fl_json_digits(fl_cursor *text) {
    const uint8_t *start = text->at;
    while (fl_left(text) && *text->at >= '0' && *text->at <= '9') text->at++;
    return text->at - start;
}

/* Returns a whole number of up to 18 digits, or -1 without advancing. */
FL_INLINE int64_t fl_json_count(fl_cursor *text) {
    fl_cursor rest;
    int64_t value = 0, digits;
    fl_json_peek(text);
    rest = *text;
    digits = fl_json_digits(&rest);
    if (!digits || digits > 18 || (digits > 1 && *text->at == '0')) return -1;
    if (fl_json_either(&rest, 'e', 'E') || fl_json_either(&rest, '.', -1)) return -1;
    while (digits--) value = 10 * value + (*text->at++ - '0');
    return value;
}

static inline int fl_json_number(fl_cursor *text) {
    fl_json_mark(text, '-');
    if (!fl_json_either(text, '0', -1) && !fl_json_digits(text)) return 0;
    if (fl_json_either(text, '.', -1) && !fl_json_digits(text)) return 0;
    if (!fl_json_either(text, 'e', 'E')) return 1;
    fl_json_either(text, '+', '-');
    return fl_json_digits(text) > 0;
}

/* Steps to the next item of a list or an object that ends in `closing`, once `seen` are read.
 * Returns 1 if there is one, 0 after the end, and -1 for anything else. */
FL_INLINE int fl_json_next(fl_cursor *text, int closing, int64_t seen) {
    if (fl_json_mark(text, closing)) return 0;
    return !seen || fl_json_mark(text, ',') ? 1 : -1;
}

/* As fl_json_next for an object, and reads the item's key and colon too. */
FL_INLINE int fl_json_key(fl_cursor *text, fl_cursor *key, int64_t seen) {
    int found = fl_json_next(text, '}', seen);
    if (found <= 0) return found;
    return fl_json_string(text, key) && fl_json_mark(text, ':') ? 1 : -1;
}

/* Passes over any value inside `depth` others. Returns 1, 0 if it is no JSON, or -1 if too deep. */
static inline int fl_json_skip(fl_cursor *text, int depth) {
    fl_cursor part;
    int first = fl_json_peek(text);
    if (first == '"') return fl_json_string(text, &part);
    if (first != '[' && first != '{')
        return fl_json_word(text, "null", 4) || fl_json_word(text, "true", 4) ||
               fl_json_word(text, "false", 5) || fl_json_number(text);
    if (depth >= FL_DEEPEST_JSON) return -1;
    text->at++;
    for (int seen = 0;; seen = 1) {
        int found = first == '[' ? fl_json_next(text, ']', seen) : fl_json_key(text, &part, seen);
        if (found <= 0) return found == 0;
        found = fl_json_skip(text, depth + 1);
        if (found <= 0) return found;
    }
}

#endif
