/* Local response normalisation, and its gradient.
 *
 * With n places in a window, s = offset + weight / n * (the window's sum of x^2). Places outside x count as zeros. */
#ifndef KILN_LRN_H
#define KILN_LRN_H

#include <kiln/core.h>

enum {
    KILN_LRN_FORWARD = 0x1200,  /* y = alpha x s^-exponent + beta y */
    KILN_LRN_BACKWARD = 0x1201, /* dx = alpha (gradient from x and dy) + beta dx */
};

typedef enum {
    KILN_LRN_ACROSS_CHANNELS = 0, /* the window lies along axis 1, and x has rank 2 to 5 */
    KILN_LRN_WITHIN_CHANNEL = 1,  /* it is a square on axes 2 and 3, and x has rank 4 */
} kiln_lrn_mode;

typedef struct {
    uint32_t size, op;
    /* One shape and one type (f32, f16 or bf16), and each its own strides. Backward, y describes dy. */
    kiln_tensor x, y, dx;
    int64_t mode;
    int64_t before, after;           /* the neighbours on each side that are in a window: 31 at most, together */
    double offset, weight, exponent; /* the offset is above 0, and the weight 0 or more */
} kiln_lrn;

typedef struct {
    uint64_t size;
    void *workspace;
    uint64_t workspace_bytes;
    const float *alpha, *beta; /* on the host; NULL means 1 and 0. With beta 0 the output is never read. */
    const void *x;
    void *y;
    const void *dy;
    void *dx;
} kiln_lrn_args;

#endif
