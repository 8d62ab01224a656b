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

/* Loads `count` neighbouring rows, 1 or 2, from `first + mine` on. Only `mine` differs between lanes, and `first` is a
 * multiple of 8. Kept apart, they leave few addresses to hold in registers. */
DEVICE void load_rows(sum_type (*v)[FRAG_K], int count, const elem *tile, int cols, int first, int mine, int k,
                      bool transposed) {
    const u32 chunk = 16 / elem_bytes;
    float run[FRAG_K];
    UNROLL
    for (int i = 0; i < (transposed ? FRAG_K : count); i++) {
        if (transposed) load_f32(run, tile_at(tile, cols, k + i, first + mine / chunk * chunk) + mine % chunk, count);
        else load_f32(run, tile_at(tile, cols, mine + i, k, first), FRAG_K);
        UNROLL
        for (int j = 0; j < (transposed ? count : FRAG_K); j++) (transposed ? v[j][i] : v[i][j]) = (sum_type)run[j];
    }
}

DEVICE frag_a load_a(const elem *tile, int cols, int row, int k, bool transposed) {
    frag_a f;
    UNROLL
    for (int i = 0; i < SUM_ROWS; i++) load_rows(f.v + i, 1, tile, cols, row + 8 * i, sum_row(0), k, transposed);
    return f;
}

DEVICE frag_b load_b(const elem *tile, int cols, int row, int k, bool transposed) {
    frag_b f;
    UNROLL
    for (int i = 0; i < 2; i++) load_rows(f.v + 2 * i, 2, tile, cols, row + 8 * i, sum_col(0), k, transposed);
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
