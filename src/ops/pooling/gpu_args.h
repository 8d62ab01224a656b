/* What gpu.c and its kernels agree on. */
#pragma once

#include "blocks/gpu/divisor_args.h"
#include "ops/pooling/axis_args.h"

enum { POOL_THREADS = 128 };

typedef struct {
    void *data[POOL_OPERANDS];
    pool_axis axis[POOL_AXES];
    divisor count[POOL_AXES]; /* of threads along each axis */
    i64 items;                /* their product */
    float alpha, beta;
} pool_args;
