/* What gpu.c and gpu.cu agree on. */
#pragma once

#include "blocks/gpu/divisor_args.h"

enum { LRN_AXES = 5, LRN_OPERANDS = 3, LRN_THREADS = 128 };

typedef struct {
    void *data[LRN_OPERANDS];
    divisor count[LRN_AXES]; /* of threads along each axis of the walk */
    i64 size[LRN_AXES], stride[LRN_AXES][LRN_OPERANDS];
    i64 items; /* threads in all */
    float offset, factor, exponent, alpha, beta;
} lrn_args;
