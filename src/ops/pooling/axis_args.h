/* The axes of a pooling, as the host and kernels see them. */
#pragma once

enum { POOL_X, POOL_Y, POOL_INDICES, POOL_OPERANDS }; /* backward, the first two are dx and dy */
enum { AXIS_N, AXIS_C, AXIS_D, AXIS_H, AXIS_W, POOL_AXES };
enum { POOL_MAX, POOL_AVERAGE, POOL_AVERAGE_PADDED, POOL_SUM }; /* kiln_pooling_mode */

/* The batch, the channels and an axis that the problem lacks have a window of 1. */
typedef struct {
    i64 in, out, window, stride, dilation, pad;
    i64 padded_end; /* where the padding at the high end stops */
    /* An element's position is the sum of its coordinates times these. Its index is that position, or with
     * KILN_INDEX_IN_WINDOW the same sum over its taps. */
    i64 index_step;
    i64 step[POOL_OPERANDS]; /* the tensors' strides */
} pool_axis;
