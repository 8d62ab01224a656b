/* Pooling in 1, 2 or 3 dimensions, and its gradient. */
#ifndef KILN_POOLING_H
#define KILN_POOLING_H

#include <kiln/core.h>

enum {
    KILN_POOLING_FORWARD = 0x1100,  /* y = alpha pool(x) + beta y, and the indices if the problem has them */
    KILN_POOLING_BACKWARD = 0x1101, /* dx = alpha (gradient from dy and the indices) + beta dx */
};

/* Padding holds no elements. A window with none gives -infinity and an index of all ones, or else 0. */
typedef enum {
    KILN_POOL_MAX = 0,            /* the first of the largest in row-major order, or the last NaN */
    KILN_POOL_AVERAGE = 1,        /* the sum over the number of elements */
    KILN_POOL_AVERAGE_PADDED = 2, /* the sum over the number of places, padding included */
    KILN_POOL_SUM = 3,
} kiln_pooling_mode;

typedef enum {
    KILN_INDEX_IN_WINDOW = 0, /* the row-major number of the window's tap, padding included */
    KILN_INDEX_IN_IMAGE = 1,  /* the row-major number of the element within its channel */
} kiln_index_mode;

typedef struct {
    uint32_t size, op;
    uint32_t mode, index_mode;
    kiln_tensor x; /* or dx: (batch, channels, spatial...) in f32, f16 or bf16 */
    kiln_tensor y; /* or dy, in x's type; kiln_pooling_output works it out */
    /* Where each maximum was: y's shape, in u8, u16, i32 or i64. Optional forward, and needed backward. */
    kiln_tensor indices;

    /* One entry for each spatial axis, outermost first. */
    int64_t window[3];
    int64_t stride[3], dilation[3]; /* 0 means 1 */
    int64_t pad[3];                 /* at both ends */
    int64_t pad_extra[3];           /* added to `pad` at the high end alone; may be negative down to -pad */
    int64_t
        round_up; /* 1 adds a last window that reaches past the padding, provided that it starts before the end of x */
} kiln_pooling;

typedef struct {
    uint64_t size;
    void *workspace;
    uint64_t workspace_bytes;
    const float *alpha, *beta; /* on the host; NULL means 1 and 0. With beta 0 the output is never read. */
    const void *x;
    void *y;
    void *indices; /* only read by the backward pass, where one that lies outside its window passes nothing on */
    const void *dy;
    void *dx;
} kiln_pooling_args;

/* The y that goes with the rest of `pooling`, whose own y, indices and op are not read. It has no gaps and is
 * channels-last if x is. `y` may point to pooling->y. */
KILN_API kiln_status kiln_pooling_output(const kiln_pooling *pooling, kiln_tensor *y);

#endif
