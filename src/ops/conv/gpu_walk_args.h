/* The arguments of gpu_walk.cu and gpu_walk_weights.cu. */
#pragma once

#include "ops/conv/gpu_window_args.h"

typedef struct {
    const void *data;
    window_strides stride;
    i32 rows, columns;
} walk_image;

typedef struct {
    walk_image in, out; /* in backward weights x and dy */
    epilogue_args epilogue;
    window_strides residual;
    window_filter w;
    window_partial partial;
    i32 bias_stride, channels;

    i32 row_origin, column_origin; /* where the first cell's window starts */
    i32 length;                    /* of a walk, in cells */

    /* A block has `slots` walks of `lanes` threads. Blocks count through the slabs of channels first. */
    divisor lanes, slabs;
    i32 slots;
    divisor counts[3]; /* of the layers, the walks down a layer, and the strips in a row */
    i32 walks, splits;
} walk_args;
