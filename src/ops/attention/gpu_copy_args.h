/* One tensor of four axes, for gpu_copy.cu. */
#pragma once

#include "blocks/gpu/divisor_args.h"

typedef struct {
    const void *from;
    void *to;
    i64 stride[4], size, units; /* the first tensor's strides and columns; all runs of the second */
    divisor runs, rows, heads;
} copy_args;
