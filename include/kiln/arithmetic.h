/* Filling, scaling, converting and combining tensors, element by element. */
#ifndef KILN_ARITHMETIC_H
#define KILN_ARITHMETIC_H

#include <kiln/core.h>

enum {
    KILN_ARITHMETIC_SET = 0x2200,       /* y = value */
    KILN_ARITHMETIC_TRANSFORM = 0x2201, /* y = alpha a + beta y: a change of layout or type, or in place a scaling */
    KILN_ARITHMETIC_ADD = 0x2202,       /* y = alpha a + gamma b + beta y */
    KILN_ARITHMETIC_MULTIPLY = 0x2203,  /* y = (alpha a) (gamma b) + beta y */
    KILN_ARITHMETIC_MIN = 0x2204,       /* y = min(alpha a, gamma b) + beta y, and NaN if either is */
    KILN_ARITHMETIC_MAX = 0x2205,       /* y = max(alpha a, gamma b) + beta y, likewise */
};

/* An input has y's rank, and on each axis y's size or 1, which repeats it. Each tensor is f32, f16 or bf16.
 * To set or transform, all may instead be i8 or all i32: results are then rounded to nearest even and saturate. */
typedef struct {
    uint32_t size, op;
    kiln_tensor a, b, y;
} kiln_arithmetic;

/* y may be the same memory as an input with the same type, shape and strides. */
typedef struct {
    uint64_t size;
    void *workspace;
    uint64_t workspace_bytes;
    const float *alpha, *beta, *gamma; /* on the host; NULL means 1, 0 and 1. With beta 0 the output is never read. */
    const void *a, *b;
    void *y;
    double value;
} kiln_arithmetic_args;

#endif
