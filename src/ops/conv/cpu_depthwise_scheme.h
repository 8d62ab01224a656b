/* A plan of the depthwise solver: cpu_depthwise.c chooses it, and cpu_depthwise_run.c runs it. */
#pragma once

#include "ops/conv/cpu_depthwise.h"

#include <stdlib.h>

typedef struct {
    i64 tile[BOX_AXES];
    i64 splits; /* 0 unless it makes the weights' gradient */
} settings;

typedef struct {
    geometry g;
    settings s;
    const depthwise_kernels *kernels;
    i64 whole[BOX_AXES];       /* the target, less the groups past the last whole vector: they join the last slab */
    tap_gaps gap;              /* on the innermost axis */
    i64 source_size[BOX_AXES]; /* the most that a tile reaches */
    i64 source_stride[BOX_AXES], target_stride[BOX_AXES], weight_stride[BOX_AXES]; /* of the buffers */
    i64 source_floats, target_floats, weight_floats;
    tap_piece *pieces; /* of a row of the filter */
    i64 piece_count;
} scheme;

static inline bool is_gradient(const scheme *d) { return d->g.problem->pass == PASS_BACKWARD_WEIGHTS; }
static inline bool is_direct(const tensor_view *v) { return v->type == KILN_F32 && v->stride[GROUP] == 1; }
static inline i64 source_buffer(const scheme *d) { return is_direct(&d->g.source) ? 0 : d->source_floats; }
static inline i64 slab_count(const scheme *d) { return ceil_div(d->whole[GROUP], d->s.tile[GROUP]); }
static inline i64 tile_count(const scheme *d) { return box_block_count(d->whole, d->s.tile); }

/* Pixels a multiple of 1 KB apart crowd into a few sets of the level-1 cache, which only a stream does not mind. */
static inline depthwise_method method_of(const scheme *d) {
    const i64 *taps = d->g.weights.size;
    if (taps[DEPTH] > 1 || d->g.rule[WIDTH].down > 1) return BY_RUNS;
    i64 pixel = is_direct(&d->g.source) ? llabs(d->g.source.stride[WIDTH]) : 1, all = taps[HEIGHT] * taps[WIDTH];
    bool is_crowded = pixel % (16 * (i64)LINE_FLOATS) == 0, is_wide = pixel >= 16 * (i64)LINE_FLOATS;
    if (!is_gradient(d) && all <= (is_crowded ? MOST_STREAMED_TAPS : is_wide ? 4 : 0)) return BY_STREAMS;
    if (is_crowded) return BY_RUNS;
    return taps[HEIGHT] <= WINDOW_TAPS && taps[WIDTH] == WINDOW_TAPS ? BY_WINDOWS : BY_RUNS;
}

kiln_status depthwise_run(const kiln_plan *plan, const call *c);
