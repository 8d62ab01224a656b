/* How the two Winograd solvers see a convolution: as one matrix product for each point of a tile.
 *
 *     sums[point][tile][filter] = sum over the terms of  source[point][tile][term] * weights[point][term][filter]
 *
 * Filters are the target's channels. A term is a source channel and a piece of the filter: a filter that is longer than
 * a tile takes, or strided, or has an axis that is not transformed, is cut into pieces. Each phase of a strided
 * backward pass has points of its own. A block is a box of the target, with all the tiles that cover it. */
#pragma once

#include "ops/conv/cpu_transform.h"

enum { WIDEST_PANEL = 64, BLOCK_CYCLES = 1700 /* to list a block's tiles */ };

/* Where transformed weights are made: a chunk at a time in each task, once in each thread that needs them, or once for
 * all. */
typedef enum { MADE_BY_CHUNK, MADE_BY_THREAD, MADE_AHEAD } weight_making;

/* A candidate's settings. */
typedef struct {
    i32 points, outputs; /* of a tile, on each axis that is transformed */
    i32 block[BOX_AXES]; /* of the target, in one task */
    i32 panel, chunk;    /* filters and source channels that are transformed at a time */
    i32 channels;        /* backward weights: source channels in one task */
    i32 splits;          /* backward weights: the blocks are shared out among so many partial sums */
    weight_making making;
    bool source_ahead; /* the source is transformed once for all tasks */
} winograd_settings;

typedef struct {
    i64 points, outputs, taps; /* of a tile; all 1 if the axis is not transformed */
    tap_gaps gap;
    i64 phases, pieces; /* the pieces are those of one phase */
} winograd_axis;

typedef struct {
    layout packed; /* with KILN_PACKED_WEIGHTS */
    geometry g;
    winograd_settings s;
    winograd_axis axis[PLACE_AXES];
    int row_axis;       /* the innermost that is transformed */
    i64 points, pieces; /* over all axes; the points of all phases */

    i64 block[BOX_AXES], tiles;  /* the most in a block */
    i64 reach[BOX_AXES];         /* the most of the source that it reads */
    i64 width, widest_chunk;     /* the floats in a row of a panel; the last chunk also has the odd channels */
    i64 row, source_point;       /* the transformed source: floats from tile to tile, and from point to point */
    i64 weight_point, sum_point; /* the same for transformed weights of a panel, and for its transformed pixels */
    i64 line_floats, staging_floats;
} winograd;

static inline i64 winograd_phase_points(const winograd *w) {
    return w->s.points * (i64)(w->s.points < ROW_POINTS ? w->s.points : 1);
}

/* Of an operand of the products. */
static inline i64 winograd_floats(const winograd *w, i64 point_stride) { return w->points * point_stride; }

static inline bool is_direct_view(const tensor_view *v) { return v->type == KILN_F32 && v->stride[CHANNEL] == 1; }

/* ---- Choosing ---- */

/* The work of an average block, in cycles. */
typedef struct {
    double blocks, tiles; /* how many there are in all groups, and in one block */
    double pixels;        /* of the source, in one block */
    double source;        /* to transform one source channel */
    double target;        /* to transform one filter's pixels, either way */
    double weights;       /* to transform the weights of one source channel and filter, either way */
} winograd_costs;

typedef struct {
    winograd_settings settings;
    double seconds;
    size_t workspace;
} winograd_best;

/* Judges the settings that go with a form of tile and a shape of block, which are set. `kept` has the best so far for
 * that form, one for each weight_making. */
typedef void winograd_judge(winograd *w, const winograd_costs *costs, winograd_best *kept);
/* Offers what the judge has kept, or declines if Winograd's method cannot pay. */
void winograd_propose(const conv_problem *p, winograd_judge *judge, proposals *out);
/* Makes these settings the best, unless they need too much workspace. */
void winograd_keep(winograd_best *best, const winograd *w, double seconds, i64 workspace_floats);

/* Sizes the buffers. A transformed source has `channels`, and transformed weights `weight_channels`.
 */
void winograd_lay_out(winograd *w, i64 channels, i64 weight_channels);
/* The geometry and settings of the plan's candidate. */
void winograd_from(winograd *w, const kiln_plan *plan);

/* ---- Running ---- */

/* The tiles of one phase along an axis of a block of this size. */
i64 winograd_tiles(const winograd_axis *a, i64 size);
/* The same over all axes. */
i64 winograd_block_tiles(const winograd *w, const box_block *block);

/* Source channels are cut into chunks of whole vectors, and the last one also takes the odd ones. */
static inline i64 winograd_whole_channels(const winograd *w) {
    return w->g.source.size[CHANNEL] - w->g.source.size[CHANNEL] % w->g.product->lanes;
}

/* The `index`-th panel of a block's filters. */
static inline box_block winograd_panel(const winograd *w, box_block block, i64 index) {
    return box_block_part(block, CHANNEL, w->s.panel, index);
}

/* The weights of the chunk that starts at a channel, for the group and the filters of a block. */
box_block winograd_chunk(const winograd *w, const box_block *block, i64 channel);

/* One thread's means to move between the tensors and the points. */
typedef struct {
    const winograd *w;
    const call *call;
    tile_line *lines;
    float *staging; /* channels-last copies of what cannot be transformed where it lies */
    lookahead ahead;
} winograd_mover;

/* Takes line_floats + staging_floats of the scratch, and gives the rest. */
float *mover_open(winograd_mover *m, const winograd *w, const call *c, float *scratch);

/* Each operand of the products has its terms in the order [chunk][piece][channel]. `points` is at the first of those
 * that are moved, and a block has one panel of filters unless it stands for the source. */
void source_to_points(winograd_mover *m, const box_block *block, i64 channel, i64 end, float *points);
void target_to_points(winograd_mover *m, const box_block *block, float *points);
void weights_to_points(winograd_mover *m, const box_block *chunk, float *points);
/* Through the epilogue. */
void target_from_points(winograd_mover *m, const box_block *block, float *points);
/* To a buffer with the strides that `winograd_weight_strides` gives. */
void weights_from_points(winograd_mover *m, const box_block *chunk, float *points, float *buffer);
/* Gives the floats of one source channel. */
i64 winograd_weight_strides(const winograd *w, i64 stride[BOX_AXES]);

/* Adds so many rows of a panel of points to the lookahead. */
void expect_panel(winograd_mover *m, const float *points, i64 rows);
/* These add to the lookahead what the functions above will read. */
void expect_source(winograd_mover *m, const box_block *block, i64 channel, i64 end);
void expect_weights_of(winograd_mover *m, const box_block *chunk);
