/* Convolution in bf16 and i8 on a dot unit: what its two solvers share.
 *
 * A unit takes rows that are evenly spaced. So a tile's patch of the source is laid out flat, with its padding, and a
 * tap is just an offset into it. The rows that then fall into the padding are computed and thrown away. A stride cuts
 * the source into planes, or the target into phases, within which all is dense again. */
#pragma once

#include "blocks/cpu/dots.h"
#include "ops/conv/cpu_tiling.h"

enum { MOST_DOT_TAPS = 64 /* on an axis */, MOST_DOT_STEPS = 2048 };

/* One axis of any patch. Target position  cell * down + phase[t]  meets, through tap t, the source position
 * cell * up + reach[t], which is at  cell + shift[t]  in plane[t]. */
typedef struct {
    i64 taps, up, down;
    i64 cells, source; /* of the whole tensors */
    bool padded;       /* some tap meets no source */
    i64 planes, halo;  /* a plane has `halo` more cells than the tile */
    i64 reach[MOST_DOT_TAPS], shift[MOST_DOT_TAPS];
    i64 first[MOST_DOT_TAPS]; /* the reach of each plane's cell 0 */
    u8 phase[MOST_DOT_TAPS], plane[MOST_DOT_TAPS];
} flat_axis;

/* The geometry, with axes that no tap or stride tells apart joined into the innermost of them. */
typedef struct {
    geometry g;
    const dot_unit *unit;
    flat_axis axis[PLACE_AXES];
    i64 taps;
} flat_geometry;

/* Gives the reason why the problem cannot be done so, or NULL. */
const char *flat_geometry_of(const conv_problem *p, bool backward, flat_geometry *f);
/* Gives each tap a plane of its own. */
void flat_unfold(flat_axis *a);

/* That takes less room than a halo if the taps are widely dilated. */
static inline bool flat_should_unfold(const flat_axis *a, i64 cells) {
    return a->taps * cells < a->planes * (cells + a->halo);
}

/* A patch's shape, for tiles of so many cells. */
typedef struct {
    i64 length[PLACE_AXES], planes[PLACE_AXES];
    i64 stride[PLACE_AXES], plane_stride[PLACE_AXES], cells; /* in cells */
} flat_patch;

/* Axes from `unfolded` on are unfolded in any case. A row is a multiple of `row_unit` long. */
flat_patch flat_patch_of(const flat_geometry *f, const i32 tile[PLACE_AXES], int unfolded, i64 row_unit);

/* A patch keeps its zeros from tile to tile. They must be laid again if a tile leaves out what the last one filled. */
static inline bool flat_uncovers(plane_run was, plane_run now) {
    return was.count && (now.skip > was.skip || now.skip + now.count < was.skip + was.count);
}

/* Calls `visit` with tiles of many sizes, in cells, of which none has more than `most`. */
typedef void tile_visitor(const i32 tile[PLACE_AXES], void *context);
void flat_tiles_visit(const flat_geometry *f, i64 most, tile_visitor *visit, void *context);

static inline i64 flat_tile_count(const flat_geometry *f, const i32 tile[PLACE_AXES]) {
    i64 count = 1;
    for (int i = 0; i < PLACE_AXES; i++) count *= ceil_div(f->axis[i].cells, tile[i]);
    return count;
}

/* The `index`-th tile, in cells. */
box_block flat_tile_at(const flat_geometry *f, const i32 tile[PLACE_AXES], i64 index);

/* For cost models: the bytes that come in a cycle from beyond a core's own caches. */
static const double FAR_BYTES = 10;
