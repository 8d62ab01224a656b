/* The host's side of gpu_halo.cuh, whose words it uses. */
#pragma once

#include "ops/conv/gpu_window.h"

#include "ops/conv/gpu_halo_args.h"

typedef struct {
    window_problem window;
    bool banded;
    int bundle, unit_planes, n_tiles; /* a unit's groups, its input's planes, and its product's columns in eights */
    i64 units;
    int column_origin, packs, pack_step; /* where a cell's window starts, from the cell's own place in the input */
} halo_problem;

/* What is compiled in. */
typedef struct {
    int rows, units, m_tiles; /* of a cell, of a block, and its cells in sixteens */
    int planes;               /* of a unit's input that are held at once: a slice */
    int waves, jobs;          /* of a block, and the units or tasks of each wave */
    int stages;               /* boxes that shared memory has room for */
    bool direct;              /* sums are stored from their lanes, not through shared memory */
} halo_tile;

typedef struct {
    halo_tile tile;
    int cells[3]; /* of a tile, along each axis */
    int splits;   /* blocks that take turns at the tiles */
} halo_config;

static inline bool has_channel_runs(const window_image *m) { return m->channel_run == m->pack; }

/* Whether an image's order is not the packs', so that it passes through registers. */
static inline bool halo_turns(const halo_problem *h, const window_image *m) { return h->banded == has_channel_runs(m); }

/* Whether a product is made of three TF32 ones. */
static inline bool halo_splits_f32(const halo_problem *h) {
    return h->window.conv->type == KILN_F32 && !(h->window.conv->base.flags & KILN_ALLOW_TF32);
}

/* NULL, or why the kernels cannot take it. */
const char *halo_problem_of(const conv_problem *p, halo_problem *h);

static inline int halo_steps(const halo_problem *h, halo_tile t) { return (h->packs * t.planes + 1) / 2; }
static inline int halo_slices(const halo_problem *h, halo_tile t) { return (int)ceil_div(h->unit_planes, t.planes); }
static inline i64 halo_tasks(const halo_problem *h, halo_tile t) {
    return t.units * h->window.axis[0].taps * halo_steps(h, t);
}

/* Along one axis: a cell's outputs, how far it advances in the input, and its window there. */
typedef struct {
    i64 outputs, advance, origin, span;
} halo_cell;

halo_cell halo_cell_of(const halo_problem *h, halo_tile t, int axis);
/* Of the input's box, or of the output's. */
i64 halo_channels(const halo_problem *h, halo_tile t, bool in);
/* Rows that a thread moves in one go, of the input's box or of the output's. */
int halo_walk(const halo_problem *h, halo_tile t, bool in);
/* The sums that a lane of a direct tile stores at once, if the output allows. */
int halo_direct_run(const halo_problem *h);
i32 halo_sums_plane(const halo_problem *h, halo_tile t);
i64 halo_table_bytes(const halo_problem *h, halo_tile t);
/* Blocks that work on the same tile. */
i64 halo_slabs(const halo_problem *h, halo_tile t);

/* Sets the boxes and the counts, all but the divisors' multipliers. Gives the bytes of shared memory. */
i64 halo_lay_out(const halo_problem *h, const halo_config *c, halo_args *args);

/* Rows that a thread fetches at once, where they pass through registers. */
int halo_batch(const halo_problem *h, halo_tile t);
/* Blocks that a unit's registers have room for, or 0. */
int halo_resident(const halo_problem *h, halo_tile t);
enum { HALO_MOST_TILES = 8 };
/* The few tiles that suit a layer, whatever the size of its images. Gives their number. */
int halo_tiles(const halo_problem *h, halo_tile tiles[HALO_MOST_TILES]);
/* Chooses the cells and the splits for c->tile. Gives the estimated seconds, or 0 if nothing fits. */
double halo_fit(const halo_problem *h, halo_config *c);
