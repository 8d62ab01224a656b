/* What the halo kernels share: convolution as small matrix products on a tile that is read once, with its halo.
 *
 * Shared memory holds the input as planes of 16-byte packs. A pack is PACK channels of one pixel or, if BANDED, PACK
 * columns of one channel. A unit is the least set of channels that needs no others: a few groups, or if BANDED one
 * channel.
 *
 * A cell is ROWS rows of CELL_COLUMNS outputs. It meets a window of ROW_SPAN rows of PACKS packs in each of its unit's
 * planes. 16 cells are the rows of one product, and a step is the 2 packs that it sums over. The matrix unit takes each
 * row's address from a lane, so strides and padding cost nothing. Each row of the window is loaded once a step, and
 * serves every row of the filter.
 *
 * On each axis, input i meets output o through the tap at  i phases - o stride + pad,  counted in dilated taps.
 * Backward data comes with the filter reversed, and with its stride as `phases`. */
#pragma once

#include "ops/conv/gpu_halo_args.h"
#include "ops/conv/gpu_window.cuh"

#define WAVES (THREADS / WAVE)
#define UNIT_IN (BUNDLE * GROUP_IN)
#define UNIT_OUT (BUNDLE * GROUP_OUT)
#define PACK (16 / elem_bytes)
#define PACK_CHANNELS (BANDED ? 1 : PACK)
#define PACK_COLUMNS (BANDED ? PACK : 1)
#define CELL_COLUMNS (PACK_COLUMNS * COLUMN_PHASES)
#define CELL_IN_ROWS (ROWS * ROW_STRIDE / ROW_PHASES)
#define STEPS CEIL_DIV(PACKS *PLANES, 2)

DEVICE bool row_is_met(int window_row) {
    bool met = false;
    UNROLL
    for (int r = 0; r < ROWS; r++) met |= row_tap(window_row, r) >= 0;
    return met;
}

/* ---- Boxes ---- */

/* What is compiled in of a box. */
struct box_form {
    int channels, cell_rows;
    int walk;          /* rows that a thread moves in one go, all in one cell */
    bool channel_runs; /* the image has aligned runs of PACK channels */
    bool whole;        /* it has all PACK channels of a move, or none */
    bool second;
};

#define IN_FORM (box_form{UNITS * PLANES * PACK_CHANNELS, CELL_IN_ROWS, IN_WALK, IN_CHANNEL_RUNS, IN_WHOLE})

DEVICE int plane_offset(const halo_box &box, int plane) {
    return plane * box.plane + (u32)plane / PACK * box.plane_skew;
}

/* From the start of a row. Unless BANDED a pixel's packs are neighbours, as copies that pass by the cache need, and
 * they change places so that one pack from each of 8 pixels meets all banks. */
DEVICE int pack_offset(const halo_box &box, box_form form, int plane, u32 pack) {
    const u32 planes = form.channels / PACK, mixed = MIN(planes & (0 - planes), 8);
    if (BANDED) return plane_offset(box, plane) + 16 * pack;
    return 16 * (pack * planes + (plane ^ pack * mixed / 8 % mixed));
}

/* A lane's way down the rows of a box. */
struct pack_column {
    int offset, row; /* of the first */
    u32 rows;        /* that the box holds, or 0 if it has no such column */
};

/* `first` is where the cell's part starts, before any is skipped. */
DEVICE pack_column column_in(const halo_box &box, box_form form, int buffer, int plane, place first, int strip) {
    int layer = first.axis[0] - box.skip[0], row = first.axis[1] - box.skip[1], pack = first.axis[2] - box.skip[2];
    bool exists = !first.outer && (u32)layer < (u32)box.held[0] && (u32)pack < (u32)box.held[2];
    int offset = layer * box.layer + row * box.row + strip * box.skew + pack_offset(box, form, plane, pack);
    return {buffer + box.at + offset, row, exists ? (u32)box.held[1] : 0};
}

/* Pack `index` of a cell's window, where the planes count fastest. An odd number is filled up with the last. */
DEVICE pack_column window_column(const halo_args &args, int buffer, place cell, int unit, int layer_tap, u32 index) {
    if (PACKS * PLANES % 2) index = MIN(index, PACKS * PLANES - 1);
    place first = {cell.outer,
                   {cell.axis[0] * args.layer_stride + layer_tap * args.layer_dilation, cell.axis[1] * CELL_IN_ROWS,
                    cell.axis[2] * COLUMN_STRIDE + (int)(index / PLANES) * PACK_STEP}};
    return column_in(args.in, IN_FORM, buffer, unit * PLANES + index % PLANES, first, cell.axis[1]);
}

/* If `checked`, a pack that is not held is read from the zeros, in the bank that it would have had. */
DEVICE void load_packs(u32 *words, const halo_box &box, box_form form, pack_column c, int row, bool checked,
                       bool transposed) {
    const int bias = 1024; /* keeps the dividend positive */
    int strip = (u32)(row - (BANDED ? box.skip[1] : 0) + bias * form.cell_rows) / form.cell_rows - bias;
    int offset = c.offset + (row * box.row + strip * box.skew);
    if (checked && (u32)(c.row + row) >= c.rows) offset &= HALO_ZERO_BYTES - 16;
    load_matrices(words, shared_memory() + offset, transposed);
}

/* Only a BANDED box leaves out parts of its windows. */
DEVICE void load_window_row(u32 *words, const halo_args &args, pack_column c, int row, bool transposed) {
    if (row_is_met(row)) load_packs(words, args.in, IN_FORM, c, row, BANDED, transposed);
}

DEVICE void clear_shared(int at, int bytes) {
    for (int i = 16 * thread_id(); i < bytes; i += 16 * THREADS) *(bytes16 *)(shared_memory() + at + i) = bytes16{};
}
