/* What reduce.c and reduce.cu agree on. */
#pragma once

#include "blocks/gpu/reduce_grid_args.h"

typedef struct {
    const void *in;
    void *out, *indices;
    void *partials; /* if not NULL, each part's tallies go here instead, as one dense row */
    reduce_grid grid;
    i64 pack_stride[REDUCE_OPERANDS]; /* between the elements of a pack */
    float alpha, beta;
} reduce_args;
