/* How the CPU solvers see a convolution, and how they cut it to fit a core.
 *
 * Every pass joins a source (the tensor that the taps slide over), a target and the weights. The forward pass has x as
 * its source and y as its target, and backward data the reverse; backward weights may take either view.
 *
 * A task works on a tile of the target and a chunk of the weights, in f32 buffers on its thread's stack:
 *   patch    what the tile reaches of the source through the chunk's taps, with zeros for the padding
 *   pixels   the tile itself, a panel of channels at a time
 *   weights  the chunk, a panel of target channels at a time
 * Type, layout and padding end where the buffers are filled, so one micro-kernel does all the arithmetic. */
#pragma once

#include "blocks/cpu/box.h"
#include "blocks/cpu/product.h"
#include "blocks/cpu/tasks.h"
#include "ops/conv/conv.h"

/* The axes of every box. In the weights, OUTER is the source's channel and CHANNEL is the target's. */
enum { OUTER, DEPTH, HEIGHT, WIDTH, GROUP, CHANNEL, PLACE_AXES = GROUP };

enum {
    SCRATCH_FLOATS = 1 << 16,
    MOST_AXIS_TAPS = 64, /* in a chunk */
    MOST_TERMS = 1024,   /* of one sum in a chunk: so many products of two i8 have an exact sum in f32 */
    MOST_ZONED_TAPS = 3,
    LINE_FLOATS = 16,
};

/* Tap t joins target position o to source position (o up + t dilation + origin) / down, where that is whole. The
 * positions that are equal modulo `down` form a phase: they use the same taps, and no inserted zero is multiplied. */
typedef struct {
    i64 up, down, dilation, origin;
} tap_rule;

/* Pixels and taps this far apart move by the same number of source positions. */
typedef struct {
    i64 pixel, tap, source;
} tap_gaps;

static inline tap_gaps gaps_of(tap_rule r, i64 dilation) {
    i64 common = r.up * r.down / gcd_of(r.up * r.down, dilation) * dilation;
    return (tap_gaps){common / r.up, common / dilation, common / r.down};
}

/* Widely dilated taps meet padding on much of an axis. It is then cut into zones, each with only the taps that it
 * needs. */
typedef struct {
    i64 count, taps; /* no zones if the axis is not cut; the taps of all together */
    i64 end[2 * MOST_ZONED_TAPS + 1];
    u32 has_tap[2 * MOST_ZONED_TAPS + 1]; /* a bit for each */
    double share;                         /* of the axis's pairs of a position and a tap, those that are left */
} axis_zones;

typedef struct {
    int operand;
    u32 type;
    i64 size[BOX_AXES], stride[BOX_AXES];
} tensor_view;

typedef struct {
    const conv_problem *problem;
    const product_kernel *product;
    const box_kernels *box;
    tensor_view source, target, weights;
    tap_rule rule[PLACE_AXES];
    axis_zones zones[PLACE_AXES];
    i64 room;         /* the floats of the scratch that a task may fill */
    bool looks_ahead; /* the tensors are too large to be in the cache already */
} geometry;

/* What the lanes of a vector hold. Target channels are the usual choice. Pixels suit channels-first tensors and few
 * target channels. Groups suit depthwise convolution and small groups. */
typedef enum { ACROSS_CHANNELS, ACROSS_PIXELS, ACROSS_GROUPS } lane_use;

/* Where the micro-kernel finds the weights of a forward or backward-data pass. */
typedef enum { WEIGHTS_BY_TASK, WEIGHTS_IN_PLACE, WEIGHTS_AHEAD } weight_supply;

/* A candidate's settings. */
typedef struct {
    bool backward; /* y is the source */
    lane_use lanes;
    weight_supply supply;
    bool channels_outermost; /* in the order of the tasks, so that a thread keeps its weights and not its pixels */
    int unfolded;            /* so many of the innermost axes have a plane for each tap */
    i32 tile[BOX_AXES];      /* of the target, in one task */
    i32 chunk[PLACE_AXES];   /* source channels, and taps */
    i32 panel;               /* the most lanes that a panel fills */
    i32 splits;              /* backward weights: the tiles are shared out among so many partial sums */
} tiling;

/* On each axis a patch has `planes` runs of `length` source positions, `step` apart. Tap t reads plane t % planes.
 * Several planes make strided pixels contiguous, and leave out what lies between widely dilated taps. */
typedef struct {
    i64 planes, length, step, plane_stride;
} patch_axis;

/* The positions of a plane that the source has: `count` from `first` on, which go after `skip` zeros. */
typedef struct {
    i64 first, skip, count;
} plane_run;

/* For a plane of `length` positions from `start` on, `step` apart, in a source of that size. */
static inline plane_run plane_run_of(i64 start, i64 length, i64 step, i64 source) {
    i64 skip = start < 0 ? ceil_div(-start, step) : 0, end = min_of(ceil_div(max_of(source - start, 0), step), length);
    return (plane_run){start + skip * step, skip, max_of(end - skip, 0)};
}

/* The pixels of a tile that are in one phase or zone, and the taps that they use. */
typedef struct {
    offset_pair *pixels, *terms; /* patch and pixel offsets; patch and weight offsets */
    i64 pixel_count, taps;
    i64 start[PLACE_AXES], size[PLACE_AXES]; /* in the tile, `down` apart */
} tile_phase;

/* A tiling worked out: the strides and sizes of the buffers, in floats. */
typedef struct {
    geometry g;
    tiling t;
    i64 tile[BOX_AXES], chunk[BOX_AXES];
    i64 bundle;       /* the groups in one product; a tile has a whole number of bundles */
    i64 panel, width; /* the target channels in a panel, and the whole vectors that they fill */
    patch_axis axis[PLACE_AXES];
    i64 patch_stride[BOX_AXES], pixel_stride[BOX_AXES], weight_stride[BOX_AXES];
    bool taps_apart;          /* weights are [tap][source channel][width], and otherwise [source channel][tap][width] */
    i64 phases, phase_floats; /* ACROSS_PIXELS keeps each phase apart in the pixel buffer */
    i64 zones;                /* the most in a tile */
    i64 tile_pixels, chunk_taps, patch_pixels;
    i64 patch_floats, pixel_floats, weight_floats; /* pixels of one panel; weights of one panel and bundle */
    i64 table_floats;
    bool reads_in_place; /* the source itself stands in for the patch */
    bool sums_in_place;  /* the target itself stands in for the pixel buffer */
} layout;

geometry geometry_of(const conv_problem *p, bool backward);
/* A tensor with the target's shape, such as the residual. */
tensor_view view_like(const tensor_view *like, int index, const conv_strides *s);
/* Works out the rest of a layout from its geometry and tiling. */
void layout_complete(layout *l);
/* The layout of the plan's candidate. */
void layout_from(layout *l, const kiln_plan *plan);

/* Across pixels a row is one run of vectors, which is not cut. */
static inline bool has_zones(const layout *l, int axis) {
    return l->g.zones[axis].count && l->t.lanes != ACROSS_PIXELS;
}

/* The block of a tensor, to be moved to or from a buffer with these strides. */
box box_of(const tensor_view *v, const box_block *block, const i64 stride[BOX_AXES]);

/* The `index`-th panel of a block's target channels. */
static inline box_block panel_of(const layout *l, const box_block *block, i64 index) {
    return box_block_part(*block, CHANNEL, l->panel, index);
}

/* The `index`-th bundle of a block's groups. */
static inline box_block bundle_of(const layout *l, const box_block *block, i64 index) {
    return box_block_part(*block, GROUP, l->bundle, index);
}

/* For the weights' gradient: the tiles that cover the target's pixels, whatever the groups and channels. */
static inline i64 pixel_tile_count(const geometry *g, const i64 tile[BOX_AXES]) {
    const i64 *size = g->target.size;
    return box_block_count((i64[]){size[OUTER], size[DEPTH], size[HEIGHT], size[WIDTH], 1, 1}, tile);
}

/* The `index`-th of them, with the groups and target channels of a block of the weights. */
static inline box_block pixel_tile_at(const geometry *g, const i64 tile[BOX_AXES], const box_block *block, i64 index) {
    const i64 *size = g->target.size;
    box_block b = box_block_at((i64[]){size[OUTER], size[DEPTH], size[HEIGHT], size[WIDTH], 1, 1}, tile, index);
    for (int i = GROUP; i < BOX_AXES; i++) b.start[i] = block->start[i], b.size[i] = block->size[i];
    return b;
}

/* Adds the block of a tensor to what the thread will move next. */
void expect_block(const geometry *g, lookahead *ahead, const call *c, const tensor_view *v, const box_block *block);
/* The least block of the source that holds what a tile reaches through a block of the weights. It may be empty. */
box_block reach_of(const geometry *g, const box_block *tile, const box_block *weights);

/* Rows a multiple of many cache lines apart would crowd into a few of the cache's sets. */
static inline i64 spread(i64 floats) { return floats % (4 * (i64)LINE_FLOATS) ? floats : floats + LINE_FLOATS; }

/* For unrolled kernels: keeps one running offset, where the compiler would keep one on the stack for each access. */
static inline i64 advanced(i64 offset, i64 step) {
    offset += step;
    __asm__("" : "+r"(offset));
    return offset;
}

static inline i64 offset_of(const box_block *block, const i64 *stride, int axes) {
    i64 offset = 0;
    for (int i = 0; i < axes; i++) offset += block->start[i] * stride[i];
    return offset;
}

/* The `index`-th block of the target in the order of the tasks. */
static inline box_block task_block(const i64 size[BOX_AXES], const i64 most[BOX_AXES], i64 index,
                                   bool channels_outermost) {
    i64 columns = ceil_div(size[GROUP], most[GROUP]) * ceil_div(size[CHANNEL], most[CHANNEL]);
    i64 places = channels_outermost ? box_block_count(size, most) / columns : 1;
    return box_block_at(size, most, channels_outermost ? index % places * columns + index / places : index);
}

/* ---- Choosing. The bare factors in the solvers' estimates are fitted to timings on 2 and on 14 cores. ---- */

/* Unlike fmin and fmax these are not calls, which would take much of the time of planning. */
static inline double smaller(double a, double b) { return a < b ? a : b; }
static inline double larger(double a, double b) { return a > b ? a : b; }

/* Sets `bundle`, `panel` and `width` from the tiling's lanes and panel. */
void layout_set_panel(layout *l);

/* Sets the chunk's source channels to the most, up to `limit`, that leave room for so many panels of each buffer.
 * False if not even one does. */
bool layout_fit(layout *l, i64 limit, i64 pixel_panels, i64 weight_panels);

/* Estimates for an average tile and chunk, in cycles. */
typedef struct {
    double tiles, tap_chunks, channel_chunks, slabs, bundles, panels; /* how many the problem has of each */
    double taps;                           /* of a chunk, less those that meet only padding */
    double products;                       /* in a tile: one for each phase or zone */
    double unevenness;                     /* the most work in a tile, over the average */
    double target_pixels;                  /* of a tile. For both, short runs of memory count as longer ones. */
    double source_pixels;                  /* that a tile reads */
    double tables, patch, pixels, weights; /* to make or move one */
} layout_costs;

layout_costs layout_estimate(const layout *l);

/* A task joins a part of one operand to a part of another. */
typedef struct {
    double count, floats; /* the parts, and the size of one */
} operand_parts;

/* The share of so many floats that a core's own cache loses between two passes over them. */
double spilled_share(const conv_problem *p, double floats);
/* The floats that the busiest thread fetches from beyond its own cache, when the `inner` part changes fastest. */
double far_floats(const conv_problem *p, operand_parts outer, operand_parts inner);
/* What a thread waits for one such float, in cycles. */
static inline double far_cycles(const conv_problem *p) { return p->base.device->cpu.slow_last_cache ? 0.8 : 0.35; }
/* The most tasks that a thread gets. */
static inline double turns_of(const conv_problem *p, double tasks) {
    return (double)ceil_div((i64)tasks, p->base.threads);
}
/* The time of a thread's cycles. */
static inline double seconds_of(double cycles) { return cycles / 2.5e9; }
/* The time of `cycles` in all, which come in `tasks` equal parts. */
double threaded_seconds(const conv_problem *p, double cycles, i64 tasks);
