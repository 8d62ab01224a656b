/* What gpu.c and gpu.cu agree on. */
#pragma once

#include "blocks/gpu/reduce_grid_args.h"

/* A block does whole rows. Rows that are too few for that are cut into parts, and take the other two stages. */
enum { STAGE_WHOLE, STAGE_GATHER, STAGE_SPREAD };

/* Forward, the sum is that of e^(x - top). Backward there is only a sum. */
typedef struct {
    float top, sum;
} row_summary;

typedef struct {
    void *out;
    const void *in, *dy;
    row_summary *partials; /* for each part, one for each row */
    reduce_grid grid;
    i64 parts;
    float alpha, beta;
} softmax_args;
