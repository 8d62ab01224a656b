/* Fragments by plain FMA, for any GPU with 32 or 64 lanes. See tile.cuh.
 * A lane holds the rows of A and of B that its own sums need, so lanes exchange nothing. */
#pragma once

#define FRAG_K 4

struct frag_a {
    sum_type v[SUM_ROWS][FRAG_K];
};
struct frag_b {
    sum_type v[4][FRAG_K];
};

DEVICE void load_row(sum_type *v, const elem *tile, int cols, int row, int k, bool transposed) {
    float run[FRAG_K];
    FINISH_HERE(row); /* or all addresses of an unrolled loop are kept in registers */
    if (!transposed) load_f32(run, tile_at(tile, cols, row, k), FRAG_K);
    UNROLL
    for (int i = 0; i < FRAG_K; i++) v[i] = (sum_type)(transposed ? to_f32(*tile_at(tile, cols, k + i, row)) : run[i]);
}

DEVICE frag_a load_a(const elem *tile, int cols, int row, int k, bool transposed) {
    frag_a f;
    UNROLL
    for (int i = 0; i < SUM_ROWS; i++) load_row(f.v[i], tile, cols, row + sum_row(2 * i), k, transposed);
    return f;
}

DEVICE frag_b load_b(const elem *tile, int cols, int row, int k, bool transposed) {
    frag_b f;
    UNROLL
    for (int j = 0; j < 4; j++)
        load_row(f.v[j], tile, cols, row + sum_col(j / 2 * 2 * SUM_ROWS + j % 2), k, transposed);
    return f;
}

DEVICE void multiply_add(frag_sum &sum, const frag_a &a, const frag_b &b) {
    UNROLL
    for (int i = 0; i < SUM_SIZE; i++) {
        UNROLL
        for (int k = 0; k < FRAG_K; k++) sum.v[i] += a.v[i / 2 % SUM_ROWS][k] * b.v[i / (2 * SUM_ROWS) * 2 + i % 2][k];
    }
    UNROLL
    for (int i = 0; i < SUM_SIZE; i++) FINISH_HERE(sum.v[i]);
}
