/* The arguments of gpu_depthwise.cu and gpu_depthwise_weights.cu. */
#pragma once

#include "blocks/gpu/divisor_args.h"
#include "blocks/gpu/epilogue_args.h"

typedef struct {
    i64 outer, channel, depth, row, column;
} depthwise_strides;

/* Threads take strips of one image and read windows of the other: y and x, but x and y in backward data. */
typedef struct {
    const void *windows, *factors; /* the second is w, or in backward weights dy */
    epilogue_args epilogue;
    depthwise_strides window, strip, residual, w;
    i64 bias_stride;
    i64 window_size[3], strip_columns;

    i64 channels;      /* of the strips' image, in all */
    divisor group;     /* its channels in a group, */
    i64 window_group;  /* and the other's */
    i64 taps[3];       /* depth, row, column */
    divisor stride[2]; /* for depth and row; a column's is compiled in */
    i64 dilation[2], pad[2];

    /* Strips are counted along a row, then by row, depth and batch. A thread takes `repeats` of them. */
    divisor strips, rows, depths;
    i64 items, repeats;
    divisor channel_blocks;

    /* Backward weights. A block sums one part of the filter: ROWS rows of TAPS taps. */
    divisor row_parts, column_parts, depth_parts, channel_parts;
    void *partial; /* laid out for gemm_finish.cu, or NULL if the strips are not split */
    i64 partial_pitch, partial_size;
} depthwise_args;
