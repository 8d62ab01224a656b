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
    float share; /* of each term in a sum, which may be an average whose windows all have the same divisor */
    /* With staging: the rows of strips in all and in each block, and where each operand's room starts. */
    i64 strips;
    i32 block_strips, room[POOL_OPERANDS];
} pool_args;
