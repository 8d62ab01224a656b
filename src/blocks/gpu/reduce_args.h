/* What reduce.c and reduce.cu agree on. */
#pragma once

#include "blocks/gpu/reduce_grid_args.h"

typedef struct {
    const void *in;
    void *out;
    float *partials; /* if not NULL, each part's sums go here instead, as one dense row */
    reduce_grid grid;
    i64 pack_stride; /* in the output, between the elements of a kept pack */
    float alpha, beta;
} reduce_args;
