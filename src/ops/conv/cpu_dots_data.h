/* The forward and backward-data passes on a dot unit: a plan's layout, and the functions that follow it. */
#pragma once

#include "ops/conv/cpu_dots.h"

typedef struct {
    i32 tile[PLACE_AXES], slice[PLACE_AXES]; /* in cells: of a task, and of one product */
    i32 block;                               /* the target channels of a task */
    i32 slab;                                /* the chunks of source channels that are at hand together */
} dots_tiling;

/* A patch is [chunk][plane][cell][word], and weights are [strip of target channels][tap][source word][16].
 * With few channels a step takes `fold` neighbouring taps at once. A cell then has all the positions of a stride. */
typedef struct {
    flat_geometry f;
    dots_tiling t;
    flat_patch patch;
    i64 words, chunks, fold; /* the words of a position in a chunk */
    bool tiles_outermost;    /* in the order of the tasks */
    i64 cell_words, chunk_words;
    i64 tap_words, strip_words;
    /* Sums are [cell of a slice][phase of the width][channel], for each phase of the outer axes. */
    i64 pitch, slice_floats, slices, outer_phases;
    i64 patch_words, weight_words, sum_floats, spare_floats, thread_words; /* in a thread's part of the workspace */

    offset_pair *steps; /* of phase i from first_step[i] on, with the chunks outermost */
    i32 *first_step;
} dots_layout;

static inline i64 dots_blocks(const dots_layout *l) { return ceil_div(l->f.g.target.size[CHANNEL], l->t.block); }
static inline i64 dots_tasks(const dots_layout *l) {
    return l->f.g.target.size[GROUP] * dots_blocks(l) * flat_tile_count(&l->f, l->t.tile);
}

/* The rows of the product that covers so many cells. */
static inline i64 dots_rows(const dots_layout *l, const i64 *size) {
    i64 rows = 1;
    for (int i = 0; i < PLACE_AXES; i++) rows += (size[i] - 1) * l->patch.stride[i];
    return rows;
}

/* For `pack`: so many source and target channels of the weights. */
static inline box dots_weights_box(const dots_layout *l, i64 sources, i64 targets) {
    const tensor_view *w = &l->f.g.weights;
    box b = {w->type, 5, 0, {{sources, DOT_SIDE, w->stride[OUTER]}, [4] = {targets, 1, w->stride[CHANNEL]}}};
    for (i64 i = WIDTH, step = l->tap_words; i >= DEPTH; step *= w->size[i--])
        b.axis[i] = (box_axis){w->size[i], step, w->stride[i]};
    return b;
}

kiln_status dots_data_run(const kiln_plan *plan, const call *c);
kiln_status dots_data_pack(const kiln_plan *plan, const void *weights, void *packed, void *stream);
