/* Sums, products, extremes and norms over any axes. */
#ifndef KILN_REDUCE_H
#define KILN_REDUCE_H

#include <kiln/core.h>

enum { KILN_REDUCE = 0x2100 /* y = alpha mode(x) + beta y, over the axes on which y has size 1 */ };

/* With no terms a product is 1, a mean NaN, and a sum or a norm 0. An extreme of no terms is refused. */
typedef enum {
    KILN_REDUCE_SUM = 0,
    KILN_REDUCE_PRODUCT = 1,
    KILN_REDUCE_MIN = 2,
    KILN_REDUCE_MAX = 3,
    KILN_REDUCE_ABS_MAX = 4, /* the largest |x| */
    KILN_REDUCE_MEAN = 5,
    KILN_REDUCE_NORM1 = 6, /* sum(|x|) */
    KILN_REDUCE_NORM2 = 7, /* sqrt(sum(x^2)) */
} kiln_reduce_mode;

typedef struct {
    uint32_t size, op, mode;
    uint32_t skip_nan; /* for the three extremes. 0: NaN beats every number. 1: it loses to every number. */
    kiln_tensor x, y;  /* one rank, and each size of y is that of x or 1; each in f32, f16 or bf16 */
    /* Optional, for the extremes: y's shape in i32 or i64. Each gets the row-major position of its extreme within the
     * reduced axes, and the first if several tie. Those axes may then have up to 2^31 - 1 elements. */
    kiln_tensor indices;
} kiln_reduce;

typedef struct {
    uint64_t size;
    void *workspace;
    uint64_t workspace_bytes;
    const float *alpha, *beta; /* on the host; NULL means 1 and 0. With beta 0 the output is never read. */
    const void *x;
    void *y, *indices;
} kiln_reduce_args;

#endif
