/* The parameter of gpu_softmax.cu. */
#pragma once

#include "blocks/gpu/divisor_args.h"
#include "ops/attention/sequence_inline.h"

typedef struct {
    const void *x;
    void *y;
    const i32 *seqlens_k;
    i64 x_stride[4], y_stride[4], seqlens_stride;
    i64 rows, ahead; /* the second counts blocks, to the one whose row is prefetched; 0 for none */
    divisor tokens, heads;
    sequence_rule rule;
} gqa_softmax_args;
