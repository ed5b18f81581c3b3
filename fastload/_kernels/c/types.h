/* The plain values that describe a move. route.pxd declares them for Cython. */
#ifndef FL_TYPES_H
#define FL_TYPES_H

#include <stdint.h>

/* In the order of TYPES in route.pyx. Other dtypes are only ever copied or swapped, and nothing
 * is converted to an 8-bit float. */
enum { FL_BOOL, FL_U8, FL_I8, FL_U16, FL_I16, FL_U32, FL_I32, FL_U64, FL_I64, FL_F16, FL_F32,
       FL_F64, FL_BF16, FL_F8_E4M3, FL_F8_E5M2, FL_OTHER };
enum { FL_UNSCALED, FL_DIVIDE, FL_AFFINE32, FL_AFFINE64 };

typedef union {
    int64_t i;
    uint64_t u;
    double f;
} fl_number;

typedef struct {
    int stored, wanted;
    int64_t stored_size, wanted_size;
    int swap;          /* the width of each unit to reverse, or 0 */
    int checked;       /* values must lie in [low, high] */
    int whole;         /* and have no fraction */
    fl_number low, high;
    int scaling;
    double divisor;
    const char *scale, *shift; /* for x * scale + shift; float or double, as `scaling` says */
    int64_t period, repeat;    /* element e uses entry e / repeat % period of those tables */
    float inverse[2];          /* see fl_split_inverse; 0 if there is none */
} fl_recipe;

typedef struct {
    int64_t length;
    int64_t from, to; /* strides in bytes */
    int64_t index;    /* stride in elements of a C-ordered result */
} fl_axis;

typedef struct {
    const fl_recipe *recipe;
    int stream;
    int64_t failed; /* the lowest index whose value failed the check, or -1 */
    fl_number value;
    int64_t ahead; /* from each source byte to one that will be needed next, or 0 */
} fl_move;

#endif
