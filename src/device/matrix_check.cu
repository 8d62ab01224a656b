/* One wave multiplies two tiles of 16 rows through the tile vocabulary, and again by plain FMA. Unless they are of i8,
 * it goes on as attention does, and multiplies that product by the second tile, read transposed. The numbers are so
 * small that every type holds them and their sums exactly. */
#include "blocks/gpu/tile.cuh"
#include "device/matrix_check_args.h"
#if elem_bytes > 1
#include "blocks/gpu/tile_rows.cuh"
#else
DEVICE void set_f32(i8 &to, float x) { to = (i8)x; }
#endif

/* From -2 to 2, with no pattern that a wrong layout could keep. Rows from 16 on are the second tile's. */
DEVICE float number_at(int row, int col) {
    u32 mixed = (row * CHECK_COLS + col + 1) * 2654435761u;
    return (int)(((mixed ^ mixed >> 15) * 2246822519u >> 16) % 5) - 2;
}

DEVICE float plain_product(int row, int col) {
    float sum = 0;
    NO_UNROLL
    for (int k = 0; k < CHECK_COLS; k++) sum = fmaf(number_at(row, k), number_at(16 + col, k), sum);
    return sum;
}

DEVICE float plain_second_product(int row, int col) {
    float sum = 0;
    NO_UNROLL
    for (int k = 0; k < 16; k++) sum = fmaf(plain_product(row, k), number_at(16 + k, col), sum);
    return sum;
}

KERNEL(matrix_check, matrix_check_args, WAVE, 1) {
    elem *a = (elem *)shared_memory(), *b = a + 16 * CHECK_COLS;
    NO_UNROLL
    for (int i = lane_id(); i < 32 * CHECK_COLS; i += WAVE)
        set_f32(*tile_at(a, CHECK_COLS, i / CHECK_COLS, i % CHECK_COLS), number_at(i / CHECK_COLS, i % CHECK_COLS));
    block_barrier();

    frag_sum first = {};
    u32 wrong = 0;
    UNROLL
    for (int k = 0; k < CHECK_COLS; k += FRAG_K)
        multiply_add(first, load_a(a, CHECK_COLS, 0, k, false), load_b(b, CHECK_COLS, 0, k, false));
    UNROLL
    for (int i = 0; i < SUM_SIZE; i++) wrong += first.v[i] != plain_product(sum_row(i), sum_col(i));
#if elem_bytes > 1
    frag_sum second = {};
    UNROLL
    for (int k = 0; k < 16; k += FRAG_K) multiply_add(second, sum_as_a(first, k), load_b(b, CHECK_COLS, 0, k, true));
    UNROLL
    for (int i = 0; i < SUM_SIZE; i++) wrong += second.v[i] != plain_second_product(sum_row(i), sum_col(i));
#endif
    args.wrong[lane_id()] = wrong;
}
