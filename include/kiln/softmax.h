/* Softmax and log-softmax over any axes, and their gradients. */
#ifndef KILN_SOFTMAX_H
#define KILN_SOFTMAX_H

#include <kiln/core.h>

/* Sums run over the chosen axes. The largest x is subtracted first, so nothing overflows. An x of minus infinity gets
 * the weight 0. NaN, plus infinity, or nothing but minus infinity makes all that share the sum NaN. */
enum {
    KILN_SOFTMAX_FORWARD = 0x2000,  /* y = alpha e^x / sum(e^x) + beta y;  log: alpha (x - ln sum(e^x)) + beta y */
    KILN_SOFTMAX_BACKWARD = 0x2001, /* dx = alpha y (dy - sum(y dy)) + beta dx;  log: alpha (dy - e^y sum(dy)) + ... */
};

/* All tensors have one shape and one type (f32, f16 or bf16), and each has its own strides. */
typedef struct {
    uint32_t size, op;
    uint32_t axes;            /* a bit for each, and at least one: 1 << 1 is the channels */
    uint32_t log;             /* 1 for log-softmax, or 0 */
    kiln_tensor x, y, dy, dx; /* forward takes x and y; backward takes y, dy and dx */
} kiln_softmax;

/* The output may be the same memory as an input with the same strides. */
typedef struct {
    uint64_t size;
    void *workspace;
    uint64_t workspace_bytes;
    const float *alpha, *beta; /* on the host; NULL means 1 and 0. With beta 0 the output is never read. */
    const void *x;
    void *y; /* only read by the backward pass */
    const void *dy;
    void *dx;
} kiln_softmax_args;

#endif
