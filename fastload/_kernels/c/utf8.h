/* Checking UTF-8 as Python's decoder does: no overlong forms, surrogates or codes past U+10FFFF. */
#ifndef FL_UTF8_H
#define FL_UTF8_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* The size of the character at `text`, whose first byte is not ASCII, or 0 if it is invalid. */
static inline size_t fl_character_size(const uint8_t *text, size_t left) {
    uint8_t lead = text[0];
    size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    if (lead < 0xC2 || lead > 0xF4 || left < size || text[1] < low || text[1] > high) return 0;
    for (size_t i = 2; i < size; i++)
        if ((text[i] & 0xC0) != 0x80) return 0;
    return size;
}

static inline int fl_is_utf8(const uint8_t *text, size_t size) {
    size_t at = 0;
    while (at < size) {
        for (; size - at >= 16; at += 16) {
            uint64_t words[2];
            memcpy(words, text + at, 16);
            if ((words[0] | words[1]) & 0x8080808080808080u) break;
        }
        while (at < size && text[at] < 0x80) at++;
        while (at < size && text[at] >= 0x80) {
            size_t step = fl_character_size(text + at, size - at);
            if (!step) return 0;
            at += step;
        }
    }
    return 1;
}

#endif
