/* Reductions over any axes on a CPU, for any strides and float types, with no workspace.
 *
 * A group is all the patches (patch.h) that belong to the same results. None of them is larger than the first, and a
 * smaller one is the start of the same array. */
#pragma once

#include "blocks/cpu/patch.h"
#include "core/problem.h"

/* output = alpha result + beta output. The walk's operands, from REDUCE_IN on, are the call's first ones. */
void FN(reduce_run)(const problem *p, const walk *w, reducer r, const call *c);

/* ---- For operations that go on to use the results. The walk's last operand stands for those. ---- */

typedef struct {
    const patch_grid *grid;
    u32 kept; /* a bit for each axis that is not summed */
    i64 index, patches;
    int threads;   /* that are to share this group; 1 if each has groups of its own */
    patch first;   /* of its patches */
    patch results; /* the same, but one element long on a summed axis */
} reduce_group;

void FN(reduce_each_group)(const problem *p, const walk *w, void (*visit)(const reduce_group *g, const void *context),
                           const void *context);

static inline patch reduce_patch(const reduce_group *g, i64 i) {
    return i ? FN(patch_at)(g->grid, g->kept, g->index, i) : g->first;
}

/* The source gives the `i`-th patch of the group, and may be called by several threads at once. */
typedef const float *reduce_source(const void *context, i64 i, const patch *p, patch_buffer *buffer);

/* Joins the terms, and leaves the array of g->results. `positions` is NULL unless the walk locates. */
void FN(reduce_group_join)(const reduce_group *g, reducer r, reduce_source *source, const void *context, float *results,
                           u32 *positions);
/* Gives an array for the group's patches in which each element has its own result. */
const float *FN(reduce_spread)(const reduce_group *g, const float *results, patch_buffer *buffer);
