/* What the arguments of the halo and walk kernels share. See gpu_window.h. */
#pragma once

#include "blocks/gpu/divisor_args.h"
#include "blocks/gpu/epilogue_args.h"

enum { LAYER_AXIS, ROW_AXIS, COLUMN_AXIS };

typedef struct {
    i32 outer, channel, axis[3];
} window_strides;

typedef struct {
    const void *data;
    window_strides stride; /* `outer` steps over a group's outputs, and `channel` over its inputs */
    i32 group, origin;
} window_filter;

/* Where backward weights leaves its sums for gemm_finish.cu. */
typedef struct {
    float *data;
    i32 pitch, size; /* of a filter, and of a split */
} window_partial;
