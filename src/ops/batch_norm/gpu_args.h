/* What gpu.c and its two kernels agree on. */
#pragma once

#include "blocks/gpu/reduce_grid_args.h"
#include "ops/batch_norm/feature_args.h"

/* What one launch does, as bits. */
enum { STEP_MEASURE = 1, STEP_GRADIENTS = 2, STEP_WRITE = 4 };
enum { SETTLE_THREADS = 256 };

/* A column is an element's place along the grid's kept axes. `spread` columns make one feature: neighbours, or if
 * they are folded, ones that lie `period` apart. */
typedef struct {
    norm_call call;
    reduce_grid grid;
    reduce_axes features; /* the kept axes in whole features, with the parameters' strides */
    i32 feature_rank, steps;
    divisor spread, period;
    i64 parts, folded;
    i32 settle_shift;       /* 2^settle_shift threads add up a feature's partial sums */
    i32 are_settled;        /* `settled` has been written */
    feature_sums *partials; /* [feature][its column][part], or NULL if the terms are in one part */
    feature *settled;
} norm_args;
