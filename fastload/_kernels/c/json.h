/* JSON's tokens (RFC 8259), and the NaN and Infinity that Python writes.
 *
 * Input is reached only through fl_peek and fl_take, which check the bounds. A function that fails
 * leaves the cursor at the byte that it objects to.
 */
#ifndef FL_JSON_H
#define FL_JSON_H

#include "cursor.h"

enum { FL_END = -1, FL_JSON_BLOCK = 32 };

static int fl_json_simd;
static inline void fl_choose_json(void) { fl_json_simd = fl_simd_allowed(); }

FL_INLINE int fl_peek(const fl_cursor *cursor) {
    return cursor->at < cursor->end ? *cursor->at : FL_END;
}

FL_INLINE int fl_accept(fl_cursor *cursor, int byte) {
    if (fl_peek(cursor) != byte) return 0;
    cursor->at++;
    return 1;
}

FL_INLINE int fl_accept_word(fl_cursor *cursor, const char *word) {
    fl_cursor found, rest = *cursor;
    if (!fl_take(&rest, strlen(word), &found) || memcmp(found.at, word, strlen(word))) return 0;
    *cursor = rest;
    return 1;
}

/* Passes white space, and returns the byte after it. */
FL_INLINE int fl_json_next(fl_cursor *cursor) {
    int byte = fl_peek(cursor);
    while (byte <= ' ' && (byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t')) {
        cursor->at++;
        byte = fl_peek(cursor);
    }
    return byte;
}

/* The plain bytes that a block starts with: no quote, backslash or control character. */
FL_INLINE int fl_plain_bytes_portable(const uint8_t *block) {
    const uint64_t ones = 0x0101010101010101;
    for (int k = 0; k < FL_JSON_BLOCK / 8; k++) {
        uint64_t word = fl_get_u64(block, k);
        /* A subtraction sets a byte's top bit if it borrows, and the lowest such byte is exact. */
        uint64_t borrows = ((word ^ ones * '"') - ones) | ((word ^ ones * '\\') - ones) |
                           (word - ones * ' ');
        uint64_t special = borrows & ~word & ones * 0x80;
        if (special) return 8 * k + fl_lowest_bit(special) / 8;
    }
    return FL_JSON_BLOCK;
}

#ifdef FL_X86
/* A bit for each of 16 bytes that isn't plain. Every x86-64 processor has these instructions. */
FL_INLINE uint32_t fl_special_bytes(const uint8_t *at) {
    __m128i bytes = _mm_loadu_si128((const __m128i *)at);
    __m128i quotes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8('"'));
    __m128i backslashes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\'));
    __m128i controls = _mm_cmpeq_epi8(bytes, _mm_min_epu8(bytes, _mm_set1_epi8(' ' - 1)));
    return _mm_movemask_epi8(_mm_or_si128(_mm_or_si128(quotes, backslashes), controls));
}

FL_INLINE int fl_plain_bytes(const uint8_t *block) {
    if (!fl_json_simd) return fl_plain_bytes_portable(block);
    uint32_t special = fl_special_bytes(block) | fl_special_bytes(block + 16) << 16;
    return special ? fl_lowest_bit(special) : FL_JSON_BLOCK;
}
#else
#define fl_plain_bytes fl_plain_bytes_portable
#endif

/* Passes a string's plain bytes, and returns how many. Unless `out` is NULL they are copied there,
 * a whole block at a time. */
FL_INLINE int64_t fl_json_plain(fl_cursor *cursor, uint8_t *out) {
    fl_cursor block, rest = *cursor;
    int64_t size = 0;
    while (fl_take(&rest, FL_JSON_BLOCK, &block)) {
        int plain = fl_plain_bytes(block.at);
        if (out) memcpy(out + size, block.at, FL_JSON_BLOCK);
        if (plain < FL_JSON_BLOCK) {
            cursor->at = block.at + plain;
            return size + plain;
        }
        size += FL_JSON_BLOCK;
    }
    for (int byte; (byte = fl_peek(&rest)) >= ' ' && byte != '"' && byte != '\\'; rest.at++) {
        if (out) out[size] = (uint8_t)byte;
        size++;
    }
    *cursor = rest;
    return size;
}

/* Passes `uXXXX` and returns its value, or else -1. */
FL_INLINE int32_t fl_json_code_unit(fl_cursor *cursor) {
    /* A digit's value, and 16 to mark it as one. */
    static const uint8_t hex[256] = {
        ['0'] = 16, 17, 18, 19, 20, 21, 22, 23, 24, 25,
        ['A'] = 26, 27, 28, 29, 30, 31,
        ['a'] = 26, 27, 28, 29, 30, 31,
    };
    fl_cursor escape, rest = *cursor;
    int32_t unit = 0;
    int valid = 16;
    if (!fl_take(&rest, 5, &escape) || escape.at[0] != 'u') return -1;
    for (int k = 1; k < 5; k++) {
        valid &= hex[escape.at[k]];
        unit = unit << 4 | (hex[escape.at[k]] & 15);
    }
    if (!valid) return -1;
    *cursor = rest;
    return unit;
}

/* Passes what follows a backslash and returns its character, or else -1. */
FL_INLINE int32_t fl_json_escape(fl_cursor *cursor) {
    static const uint8_t meanings[256] = {
        ['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
        ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t',
    };
    int meaning = meanings[(uint8_t)fl_peek(cursor)];
    if (meaning) {
        cursor->at++;
        return meaning;
    }
    int32_t unit = fl_json_code_unit(cursor);
    if (unit < 0xD800 || unit > 0xDFFF) return unit;
    fl_cursor rest = *cursor;
    int32_t low = unit < 0xDC00 && fl_accept(&rest, '\\') ? fl_json_code_unit(&rest) : -1;
    /* UTF-8 can't hold half of a surrogate pair. */
    if (low < 0xDC00 || low > 0xDFFF) return 0xFFFD;
    *cursor = rest;
    return 0x10000 + ((unit - 0xD800) << 10) + (low - 0xDC00);
}

FL_INLINE int fl_put_utf8(uint8_t *out, int32_t character) {
    if (character < 0x80) {
        out[0] = (uint8_t)character;
        return 1;
    }
    int size = character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
    for (int k = size - 1; k; k--, character >>= 6) out[k] = 0x80 | (character & 0x3F);
    out[0] = (uint8_t)(0xF00 >> size | character);
    return size;
}

FL_INLINE int64_t fl_json_string(fl_cursor *cursor, uint8_t *out) {
    fl_cursor rest = *cursor;
    int64_t size = fl_json_plain(&rest, out);
    int32_t character = 0;
    while (fl_accept(&rest, '\\') && (character = fl_json_escape(&rest)) >= 0) {
        if (out) size += fl_put_utf8(out + size, character);
        if (fl_peek(&rest) != '\\') size += fl_json_plain(&rest, out ? out + size : NULL);
    }
    *cursor = rest;
    return character >= 0 && fl_accept(cursor, '"') ? size : -1;
}

/* Both start after the opening quote. */
static int fl_json_skip_string(fl_cursor *cursor) { return fl_json_string(cursor, NULL) >= 0; }

/* Returns the string's size, or -1. `out` has room for as many bytes as the cursor has left. */
static int64_t fl_json_copy_string(fl_cursor *cursor, uint8_t *FL_RESTRICT out) {
    return out ? fl_json_string(cursor, out) : -1;
}

/* A number is digits * 10^exponent, unless it `is_long` and has more digits than those hold. */
typedef struct {
    fl_cursor text;
    uint64_t digits;
    int64_t exponent;
    int negative, is_integer, is_long;
} fl_number;

/* How many digits 8 bytes start with, and their value. It has no branch on their number, which the
 * processor would often guess wrong. */
FL_INLINE int fl_eight_digits(const uint8_t *at, uint64_t *value) {
    const uint64_t ones = 0x0101010101010101;
    uint64_t word = fl_get_u64(at, 0) ^ ones * '0';
    uint64_t others = ((word + ones * (0x80 - 10)) | word) & ones * 0x80;
    int count = others ? fl_lowest_bit(others) / 8 : 8;
    word = count ? word << (64 - 8 * count) : 0;
    /* Neighbours are joined into numbers of 2 digits, then of 4, then of 8. */
    word = (10 * word + (word >> 8)) & 0x00FF00FF00FF00FF;
    word = (100 * word + (word >> 16)) & 0x0000FFFF0000FFFF;
    *value = (10000 * word + (word >> 32)) & 0xFFFFFFFF;
    return count;
}

/* Appends a run of digits to the number, and returns how many there were. */
FL_INLINE int64_t fl_json_digits(fl_cursor *cursor, fl_number *number) {
    static const uint32_t tens[] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000, 100000000};
    const uint8_t *start = cursor->at;
    fl_cursor block, rest = *cursor;
    while (number->digits < 100000000000u && fl_take(&rest, 8, &block)) {
        uint64_t value;
        int count = fl_eight_digits(block.at, &value);
        number->digits = number->digits * tens[count] + value;
        cursor->at = block.at + count;
        if (count < 8) return cursor->at - start;
    }
    for (unsigned digit; (digit = (unsigned)(fl_peek(cursor) - '0')) < 10; cursor->at++) {
        if (number->digits < 1000000000000000000u) number->digits = 10 * number->digits + digit;
        else number->is_long = 1;
    }
    return cursor->at - start;
}

FL_INLINE int fl_json_exponent(fl_cursor *cursor, fl_number *number) {
    fl_number power = {0};
    int negative = !fl_accept(cursor, '+') && fl_accept(cursor, '-');
    if (!fl_json_digits(cursor, &power)) return 0;
    /* No line has enough digits to make up for a power this large. */
    int64_t size = power.digits >> 40 ? (int64_t)1 << 40 : (int64_t)power.digits;
    number->exponent += negative ? -size : size;
    return 1;
}

FL_INLINE int fl_json_number(fl_cursor *cursor, fl_number *number) {
    *number = (fl_number){.is_integer = 1};
    number->negative = fl_accept(cursor, '-');
    number->text.at = cursor->at;
    if (!fl_accept(cursor, '0') && !fl_json_digits(cursor, number)) return 0;
    if (fl_accept(cursor, '.')) {
        number->is_integer = 0;
        number->exponent = -fl_json_digits(cursor, number);
        if (!number->exponent) return 0;
    }
    number->text.end = cursor->at;
    if (!fl_accept(cursor, 'e') && !fl_accept(cursor, 'E')) return 1;
    number->is_integer = 0;
    return fl_json_exponent(cursor, number);
}

#endif
