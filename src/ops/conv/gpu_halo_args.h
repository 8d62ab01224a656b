/* The arguments of gpu_halo.cu and gpu_halo_weights.cu. */
#pragma once

#include "ops/conv/gpu_window_args.h"

enum { HALO_ZERO_BYTES = 128 }; /* shared memory starts with zeros, which stand for all that a box does not hold */

/* The part of an image that one tile needs, and how it lies in shared memory. */
typedef struct {
    const void *data;
    window_strides stride;
    i32 channels, size[3];

    i32 first[3], advance[3]; /* on each axis, tile i's box starts at first + i advance */
    i32 held[3], skip[3];     /* it leaves out `skip` of what the cells reach. Both count columns in packs. */

    i32 run;                         /* neighbouring columns that are moved together */
    divisor across, down, positions; /* runs in a row, walks down a layer, and their like in the box */

    /* In bytes. `skew` is added after each cell's rows, and `plane_skew` after each pack's worth of planes, to spread
     * the banks. */
    i32 at, plane, plane_skew, layer, row, skew;
} halo_box;

typedef struct {
    halo_box in, out; /* in backward weights x and dy */
    epilogue_args epilogue;
    window_strides residual;
    window_filter w;
    window_partial partial;
    i32 bias_stride, groups;

    i32 layer_stride, layer_dilation, pad[3], column_lead;
    divisor cells[3], tiles[3]; /* in a tile, and in an image */
    i32 cell_count, tile_count;

    /* Blocks count through the slabs of channels, then the `splits` that take turns at the tiles. */
    divisor slabs;
    i32 splits;
    i32 stage_bytes, table_at;
} halo_args;
