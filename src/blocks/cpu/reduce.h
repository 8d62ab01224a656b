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
    const patch_grid *grid; /* its walk may have the first two axes the other way round */
    u32 kept;               /* a bit for each axis that is not summed */
    i64 index, patches;
    int threads;   /* that are to share this group; 1 if each has groups of its own */
    patch first;   /* of its patches */
    patch results; /* the same, but one element long on a summed axis */
    patch next;    /* the first of the next group */
} reduce_group;

/* Unless `held` is 0, patches are made narrower and higher if that brings a group nearer to so many of them. */
void FN(reduce_each_group)(const problem *p, const walk *w, i64 held,
                           void (*visit)(const reduce_group *g, const void *context), const void *context);

static inline patch reduce_patch(const reduce_group *g, i64 i) {
    return i ? FN(patch_at)(g->grid, g->kept, g->index, i) : g->first;
}

static inline patch reduce_patch_after(const reduce_group *g, i64 i) {
    return i + 1 < g->patches ? reduce_patch(g, i + 1) : g->next;
}

/* The source gives the `i`-th patch of the group, and may be called by several threads at once. */
typedef const float *reduce_source(const void *context, i64 i, const patch *p, patch_buffer *buffer);

/* Joins the terms, and leaves the array of g->results. Unless `wanted` is NULL it is the memory of the walk's first
 * operand, whose next patch is asked for meanwhile. */
void FN(reduce_group_join)(const reduce_group *g, reducer r, reduce_source *source, const void *context,
                           const void *wanted, float *results);
