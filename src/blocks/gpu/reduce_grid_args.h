/* What reduce_grid.c and reduce_grid.cuh agree on. */
#pragma once

#include "blocks/gpu/divisor_args.h"

enum { REDUCE_AXES = 8, REDUCE_OPERANDS = 4, REDUCE_MOST_THREADS = 1024 };

/* Axes, the innermost first. The innermost of all counts packs rather than elements. */
typedef struct {
    i64 count; /* the product of the sizes */
    divisor size[REDUCE_AXES];
    i64 stride[REDUCE_OPERANDS][REDUCE_AXES];
} reduce_axes;

typedef struct {
    reduce_axes kept, summed;
    divisor groups;              /* blocks in each part */
    i64 part_terms;              /* places along the summed axes in each part */
    int kept_shift, term_shift;  /* a block is 2^kept_shift by 2^term_shift threads */
    int staged_rows, room_bytes; /* for reduce_rows.cuh: of one block, and one operand in it */
} reduce_grid;
