/* A convolution as the product of blocks/gpu/boxes.h.
 *
 *                      rows       columns          steps
 *   forward            filters    a box of pixels  taps, chunks of channels
 *   backward data      channels   a box of pixels  taps, chunks of filters     (for each phase of the stride)
 *   backward weights   filters    channels, taps   boxes of pixels */
#pragma once

#include "blocks/gpu/boxes.h"
#include "ops/conv/conv.h"

enum { PIXEL_AXES = 4, BATCH = 3 }; /* width, height, depth and batch, or in w the taps and the filters */

/* Terms that one register may add up. The matrix unit rounds towards zero, which would show in f16 beyond that. */
enum { LONGEST_SUM = 65536 };

typedef struct {
    i64 channel, axis[PIXEL_AXES];
} pixel_strides;

static inline pixel_strides pixel_strides_of(conv_strides s) {
    return (pixel_strides){s.channel, {s.spatial[2], s.spatial[1], s.spatial[0], s.outer}};
}

/* How boxes of pixels lie on one axis. They tile y, or in backward data x, and are read from the other. */
typedef struct {
    i64 size, phases;
    i64 taps;         /* the most that a phase has */
    i64 stride, step; /* how far a pixel and a tap move in what is read */
    i64 limit;        /* the size of that */
} sliding;

/* The problem with its inputs staged, and with any axes joined that no tap crosses. */
typedef struct {
    const conv_problem *p;
    int staging;
    bool pixels_inner; /* the images are read channels-first, which only a pointwise filter can */
    conv_axis axis[PIXEL_AXES];
    sliding slide[PIXEL_AXES];
    pixel_strides stride[3]; /* of x, w and y */
    i64 rows, depth;         /* in a group. The depth is the channels that are not the rows. */
    int tap_axis;            /* along which a box is best shared by several taps, or -1 */
} scene;

/* False if the copy engine cannot read the inputs that way. */
bool scene_of(const conv_problem *p, int staging, scene *s);

typedef enum { SHARE_ROWS, SHARE_COLUMNS, SHARE_STEPS } squad_share;

typedef struct {
    int extent[PIXEL_AXES];
    squad_share share;
    int taps;     /* that share a box, or in backward weights a tile */
    int channels; /* in a tile of backward weights */
    int splits;
    bool boxed; /* the copy engine stores the tiles */
} hopper_tiling;

static inline int tiling_pixels(const hopper_tiling *t) {
    return t->extent[0] * t->extent[1] * t->extent[2] * t->extent[3];
}
static inline int tiling_rows(const hopper_tiling *t) { return t->share == SHARE_ROWS ? 2 * BOX_LINE : BOX_LINE; }
/* How many partial sums each output has. If several, they go to the workspace. */
static inline int tiling_parts(const hopper_tiling *t) { return t->splits * (t->share == SHARE_STEPS ? 2 : 1); }

/* Where the sums go. */
typedef struct {
    i64 row, group, part;
    i64 column[PIXEL_AXES]; /* pixels, or in backward weights the taps and then the channel */
    int bytes;
} sum_strides;

sum_strides output_strides(const scene *s);

/* False if the tiling is past a limit of the hardware or of the error bound. */
bool tiling_load(const scene *s, const hopper_tiling *t, const sum_strides *out, boxes_load *load);
void tiling_lower(const scene *s, const hopper_tiling *t, const sum_strides *out, boxes_plan *plan);

enum { MOST_BOXES = 2 * BOX_WIDEST / 8 };

/* The best box for each count of pixels, in eights, if `taps` share it. Gives how many there are. */
int search_boxes(const scene *s, int taps, hopper_tiling *tilings);
/* The share of an axis's steps that are not left out for lying wholly in the padding. */
double share_inside(const scene *s, int axis, i64 extent);

enum { MOST_KEPT = 3 };

typedef struct {
    hopper_tiling tiling;
    double seconds; /* INFINITY if there is none */
} contest_entry;

/* Index 0 is for tilings that store straight to the output, and 1 for those that leave partial sums. */
typedef struct {
    const scene *scene;
    sum_strides out[2]; /* the second has no `part` if there can be none */
    bool always_partial;
    double bytes; /* that must cross the memory bus */
    contest_entry best[2][MOST_KEPT];
} contest;

void hold_contest(contest *c);
