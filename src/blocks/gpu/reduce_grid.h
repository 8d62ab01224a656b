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
/* The usual needs of a kernel that accesses all operands but the last in packs.
 * `widest` and `most_threads` are what the kernel can afford: elements in a pack, and threads in a block. */
reduce_layout reduce_layout_of(const problem *p, const walk *w, bool in_parts, int widest, int most_threads);
/* The parts that give each unit this many blocks, or as many as the terms allow. May be 0. */
i64 reduce_parts(const problem *p, const reduce_layout *l, int blocks_per_unit);
/* To launch the grid and read one operand. */
double reduce_seconds(const problem *p, const reduce_layout *l, i64 parts);

/* Also adds the constants that reduce_grid.cuh needs. The launch has l->groups * parts blocks. */
reduce_grid reduce_grid_of(const walk *w, const reduce_layout *l, i64 parts, kernel_prefix *prefix);
static inline int reduce_threads(const reduce_layout *l) { return (int)(l->kept_lanes * l->term_lanes); }
static inline int reduce_sums(const reduce_layout *l) { return l->inner_summed ? 1 : l->width; }
