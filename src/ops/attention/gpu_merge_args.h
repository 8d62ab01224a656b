/* Partial results of attention, as the kernels that join them see them. */
#pragma once

#include "blocks/gpu/divisor_args.h"

/* A part's share of a row is e^top sum, and its o is already multiplied by that sum. */
typedef struct {
    void *o;
    float *top, *sum; /* without sums, each is 1 */
    i64 o_stride[5];  /* part, batch, head, query, column */
    i64 top_stride[4];
    i64 count, items; /* the parts; all runs of columns in all rows */
    divisor runs, queries, heads;
    i32 lane_bits; /* 2 to this power of lanes share the parts of a run */
} parts_args;

typedef struct {
    parts_args parts;
    void *o;
    float *lse;
    i64 o_stride[4], lse_stride[3];
    i64 columns;
} merge_args;
