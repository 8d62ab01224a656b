/* The tile vocabulary: matrix products as portable kernels write them. The prefix defines the operands' type, `elem`.
 *
 * A shared tile is a matrix in shared memory with `cols` elements in a row, reached only through tile_at. Its rows are
 * a multiple of 32 bytes long, and it starts at a multiple of 128 bytes.
 *
 * A fragment is a small matrix spread over the registers of one wave, in a way that only this file knows:
 *
 *     frag_a, frag_b   16 rows by FRAG_K
 *     frag_sum         16 by 16 in `sum_type`; this lane's v[i] is at (sum_row(i), sum_col(i)), for i < SUM_SIZE.
 *                      Runs of SUM_RUN of them, starting at multiples of SUM_RUN, are neighbours in a row.
 *
 *     load_a(tile, cols, row, k, transposed)   The fragment at (row, k), multiples of 16 and of FRAG_K. If transposed
 *     load_b(tile, cols, row, k, transposed)   (not for i8), the tile holds the transpose: k counts its rows.
 *     multiply_add(sum, a, b)                  sum += a b^T
 *
 * All lanes of a wave make these calls together. f32 products keep f32's accuracy unless ALLOW_TF32 is set. */
#pragma once

#include "blocks/gpu/common.cuh"

#if elem_bytes == 1
typedef i32 sum_type;
#else
typedef float sum_type;
#endif

#define SUM_SIZE (256 / WAVE)
#define SUM_RUN 2

struct frag_sum {
    sum_type v[SUM_SIZE];
};

#if UNIT_MFMA || ((UNIT_WMMA_GFX11 || UNIT_WMMA_GFX12) && elem_bytes < 4)
#define AMD_FRAGMENTS 1
#endif

/* A lane holds SUM_COLS columns of each of SUM_ROWS rows, in stretches of SUM_STRETCH neighbours. ROW_LANES lanes share
 * a row, and their numbers are ROW_LANE_STEP apart. */
#define SUM_COLS (SUM_SIZE / SUM_ROWS)
#define ROW_LANES (16 / SUM_COLS)
#if AMD_FRAGMENTS
#define SUM_ROWS 1
#define SUM_STRETCH SUM_COLS
#define ROW_LANE_STEP 16
DEVICE int row_lane() { return lane_id() / 16; }
DEVICE int sum_row(int) { return lane_id() % 16; }
DEVICE int sum_col(int i) { return row_lane() * SUM_COLS + i; }
#else
#define SUM_ROWS (64 / WAVE)
#define SUM_STRETCH 2
#define ROW_LANE_STEP 1
DEVICE int row_lane() { return lane_id() % 4; }
DEVICE int sum_row(int i) { return lane_id() / 4 + i / 2 % SUM_ROWS * 8; }
DEVICE int sum_col(int i) { return row_lane() * 2 + i % 2 + i / (2 * SUM_ROWS) * 8; }
#endif

/* The 16-byte chunks of a row change places by this mask, so that one chunk from each of 8 rows meets all banks. */
DEVICE u32 tile_swizzle(int cols, u32 row) {
    int bytes = cols * elem_bytes;
    return 16 * (bytes % 128 == 0 ? row % 8 : bytes % 64 == 0 ? row / 2 % 4 : row / 4 % 2);
}

/* The element at (row + rows_on, col), where `rows_on` is a multiple of 8: given apart, it costs no arithmetic when it
 * is a constant. Elements stay neighbours within aligned runs of 16 bytes. */
DEVICE elem *tile_at(const elem *tile, int cols, int row, int col, int rows_on = 0) {
    return (elem *)((char *)tile + (row * cols * elem_bytes + (int)((col * elem_bytes) ^ tile_swizzle(cols, row))) +
                    rows_on * cols * elem_bytes);
}

#if MATRIX_UNIT
#include "blocks/gpu/tile_mma.cuh"
#elif AMD_FRAGMENTS
#include "blocks/gpu/tile_amd.cuh"
#else
#include "blocks/gpu/tile_fma.cuh"
#endif
