/* The double nearest to a decimal number, with ties to even. */
#ifndef FL_DECIMAL_H
#define FL_DECIMAL_H

#include <stdio.h>

#include "json.h"

/* Between these powers of ten, any 19 digits make a double that is neither subnormal nor infinite. */
enum { FL_LEAST_POWER = -307, FL_GREATEST_POWER = 288 };
/* No digit after this many can change how a double is rounded, except by not being zero. */
enum { FL_DECISIVE_DIGITS = 768 };

/* Each power of ten is a little over bits * 2^scale, where `bits` has its top bit set. */
static struct {
    uint64_t bits;
    int scale;
} fl_powers[FL_GREATEST_POWER - FL_LEAST_POWER + 1];

static inline void fl_set_power(int power, uint64_t bits, int scale) {
    fl_powers[power - FL_LEAST_POWER].bits = bits;
    fl_powers[power - FL_LEAST_POWER].scale = scale;
}

/* strtod is exact but slow. It is given no decimal point, since that depends on the locale. */
static double fl_round_slowly(fl_cursor text, int64_t exponent) {
    char spelled[FL_DECISIVE_DIGITS + 32] = "0";
    int size = 1, has_more = 0;
    for (int byte; (byte = fl_peek(&text)) != FL_END; text.at++) {
        if (byte == '.' || (byte == '0' && size == 1)) continue;
        if (size <= FL_DECISIVE_DIGITS) {
            spelled[size++] = (char)byte;
        } else {
            has_more |= byte != '0';
            exponent++;
        }
    }
    int power = exponent < -9999 ? -9999 : (int)fl_min(exponent, 9999);
    snprintf(spelled + size, sizeof spelled - size, "%de%d", has_more, power - 1);
    return strtod(spelled, NULL);
}

FL_INLINE int fl_highest_bit(uint64_t x) {
    /* With the bit after the highest cleared, converting can't round up to the next power of 2. */
    double rough = (double)(x & ~(x >> 1));
    return (int)(fl_get_u64(&rough, 0) >> 52) - 1023;
}

/* The top 64 bits of digits * 10^power are less than 2 short of the truth. That settles the
 * rounding unless they are next to a tie, as about one number in 700 is. */
FL_INLINE int fl_round_quickly(uint64_t digits, int power, double *value) {
    int shift = 63 - fl_highest_bit(digits);
    uint64_t top = fl_multiply_high(digits << shift, fl_powers[power - FL_LEAST_POWER].bits);
    int spare = 10 + (int)(top >> 63);
    uint64_t half = (uint64_t)1 << (spare - 1), rest = top & (2 * half - 1);
    if (rest == half || rest == half - 1) return 0;
    int scale = fl_powers[power - FL_LEAST_POWER].scale + 64 - shift + spare;
    /* The mantissa's leading bit adds one to the exponent, and a carry out of it one more. */
    fl_put_u64(value, 0, ((uint64_t)(scale + 52 + 1022) << 52) + (top >> spare) + (rest > half));
    return 1;
}

FL_INLINE double fl_nearest_double(const fl_number *number) {
    double value = 0;
    int64_t power = number->exponent;
    int is_usual = !number->is_long && FL_LEAST_POWER <= power && power <= FL_GREATEST_POWER;
    if (number->digits && !(is_usual && fl_round_quickly(number->digits, (int)power, &value)))
        value = fl_round_slowly(number->text, power);
    return number->negative ? -value : value;
}

#endif
