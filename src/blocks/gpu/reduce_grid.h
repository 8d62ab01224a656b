/* How a reduction is laid over a GPU's threads, for any kernel that makes one.
 *
 * A block has some places along the kept axes and one part of the terms. Its threads form a grid of the two, with
 * neighbours along whichever is innermost in the walk. The walk's last operand stands still on the summed axes. */
#pragma once

#include "blocks/gpu/gpu.h"
#include "blocks/gpu/reduce_grid_args.h"
#include "blocks/walk.h"

/* With this much in flight for each thread, memory is busy. */
enum { REDUCE_BATCH_BYTES = 64 };

typedef struct {
    bool inner_summed;
    int width, pack_bytes; /* of a pack */
    int depth;             /* packs that a thread loads at a time */
    int kept_rank, summed_rank;
    reduce_axes kept, summed;
    i64 kept_lanes, term_lanes, groups;
    int staged, staged_rows,
        room_bytes; /* operands in shared memory; rows, and the bytes of each operand, in a block */
} reduce_layout;

/* What a kernel can afford, and what it is after. */
typedef struct {
    int packed;          /* the walk's first so many operands are accessed in packs */
    int widest, deepest; /* elements in a pack, and packs that a thread loads at a time */
    int batch;           /* elements that it loads at a time */
    int most_threads;    /* in a block */
    bool in_parts;
    bool holds; /* it needs the terms again, so each thread had better have only one batch of them */
} reduce_needs;

reduce_layout reduce_layout_for(const problem *p, const walk *w, reduce_needs needs);
/* For reduce_rows.cuh, if the walk is rows that follow each other in its first `operands` and a block has room for
 * `staged` of those. A lane gets up to `terms` of a row unless that is long. Otherwise `staged` comes back as 0. */
reduce_layout reduce_rows_for(const problem *p, const walk *w, int operands, int staged, int terms);
/* The parts that give each unit this many blocks, or as many as the terms allow. May be 0. */
i64 reduce_parts(const problem *p, const reduce_layout *l, int blocks_per_unit);
/* To launch the grid and read one operand. */
double reduce_seconds(const problem *p, const reduce_layout *l, i64 parts);

/* Also adds the constants that reduce_grid.cuh needs. The launch has l->groups * parts blocks. */
reduce_grid reduce_grid_of(const walk *w, const reduce_layout *l, i64 parts, kernel_prefix *prefix);
static inline int reduce_threads(const reduce_layout *l) { return (int)(l->kept_lanes * l->term_lanes); }
static inline int reduce_sums(const reduce_layout *l) { return l->inner_summed ? 1 : l->width; }
/* `tally_bytes` is for each sum of each thread. */
launch_shape reduce_launch_shape(const reduce_layout *l, i64 parts, int tally_bytes);
