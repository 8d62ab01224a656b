/* What reduce.c and reduce.cu agree on. */
#pragma once

#include "blocks/gpu/divisor_args.h"

enum { REDUCE_AXES = 8, REDUCE_MOST_THREADS = 1024 };

/* Axes, the innermost first. The input's innermost of all counts packs rather than elements. */
typedef struct {
    i64 count; /* the product of the sizes */
    divisor size[REDUCE_AXES];
    i64 in_stride[REDUCE_AXES], out_stride[REDUCE_AXES];
} reduce_axes;

typedef struct {
    const void *in;
    void *out;
    float *partials; /* if not NULL, each part's sums go here instead, as one dense row */
    reduce_axes kept, summed;
    divisor groups;             /* blocks in each part */
    i64 part_terms;             /* places along the summed axes in each part */
    i64 pack_stride;            /* in the output, between the elements of a kept pack */
    int kept_shift, term_shift; /* a block is 2^kept_shift by 2^term_shift threads */
    float alpha, beta;
} reduce_args;
