/* More of the tile vocabulary, for kernels that work along the rows of their sums and multiply them again.
 * ROW_LANES lanes share a row, and row_lane() tells them apart. Each holds SUM_COLS columns of each of its SUM_ROWS
 * rows in a frag_sum.
 * All lanes of a wave make these calls together. */
#pragma once

#include "blocks/gpu/any_type.cuh"
#include "blocks/gpu/tile.cuh"

/* Where this lane keeps column c of its row r, and the reverse. */
DEVICE int sum_index(int r, int c) { return c / 2 * 2 * SUM_ROWS + 2 * r + c % 2; }
DEVICE int sum_own_row(int i) { return i / 2 % SUM_ROWS; }
DEVICE int sum_own_col(int i) { return i % 2 + i / (2 * SUM_ROWS) * 2; }

/* Of sums side by side, whose columns in this lane count on from one to the next: how far column c is from 0. */
DEVICE int sum_col_offset(int c) { return c / SUM_STRETCH * SUM_STRETCH * ROW_LANES + c % SUM_STRETCH; }

/* Likewise: bit c says whether this lane's column c lies before column `end`. */
DEVICE u32 sum_cols_before(int end) {
    const u32 period = SUM_STRETCH * ROW_LANES;
    u32 ahead = MIN(MAX(end - sum_col(0), 0), 32 * ROW_LANES);
    return (u32)((1ull << (ahead / period * SUM_STRETCH + MIN(ahead % period, SUM_STRETCH))) - 1);
}

DEVICE void clear_sums(frag_sum *sums, int count) {
    UNROLL
    for (int n = 0; n < count; n++) sums[n] = frag_sum{};
}

DEVICE float row_max(float x) {
    UNROLL
    for (int mask = 1; mask < ROW_LANES; mask *= 2) x = fmaxf(x, wave_read_xor(x, mask * ROW_LANE_STEP));
    return x;
}

DEVICE float row_sum(float x) {
    UNROLL
    for (int mask = 1; mask < ROW_LANES; mask *= 2) x += wave_read_xor(x, mask * ROW_LANE_STEP);
    return x;
}

/* The bits of an element in this lane's row r. The column's run of 8 is a constant; its place there need not be. */
DEVICE u32 read_in_row(const frag_sum &sum, int r, int eight, int col) {
    int lane = lane_id() / ROW_LANES * ROW_LANES + col / 2;
    u32 even = wave_read(f32_bits(sum.v[sum_index(r, 2 * eight)]), lane);
    u32 odd = wave_read(f32_bits(sum.v[sum_index(r, 2 * eight + 1)]), lane);
    return col % 2 ? odd : even;
}

/* The FRAG_K columns from k on, as the left side of another product. */
DEVICE frag_a sum_as_a(const frag_sum &sum, int k) {
    frag_a a;
#if AMD_FRAGMENTS
    a = amd_sum_as_a(sum, k);
#elif MATRIX_UNIT && elem_bytes == 2
    UNROLL
    for (int i = 0; i < 4; i++) a.r[i] = round_pair(sum.v[2 * i], sum.v[2 * i + 1], elem());
#elif MATRIX_UNIT
    UNROLL
    for (int i = 0; i < 4; i++) a.r[i] = read_in_row(sum, i % 2, k / 8, i / 2 * 4 + lane_id() % 4);
    prepare_tf32(a);
#else
    UNROLL
    for (int i = 0; i < SUM_ROWS * FRAG_K; i++) {
        int col = k % 8 + i % FRAG_K, lane = lane_id() / ROW_LANES * ROW_LANES + col / 2;
        u32 bits = f32_bits(sum.v[sum_index(i / FRAG_K, k / 8 * 2 + col % 2)]);
        a.v[i / FRAG_K][i % FRAG_K] = f32_from_bits(wave_read(bits, lane));
    }
#endif
    return a;
}

/* Word j of a row's lane t changes places with word t of its lane j. */
DEVICE void transpose_in_row(u32 *words) {
    UNROLL
    for (int i = 0; i < 4; i++) {
        int mask = 1 + i / 2, low = i % 2 * (3 - mask), high = low + mask;
        bool upper = lane_id() & mask;
        u32 theirs = wave_read_xor(upper ? words[low] : words[high], mask);
        words[low] = upper ? theirs : words[low];
        words[high] = upper ? words[high] : theirs;
    }
}

/* Where a row of sums goes. All but `data`, `stride` and `size` are constants. */
struct row_target {
    void *data; /* its first column */
    i64 stride;
    int size; /* columns from this one on are not stored */
    int type;
    int run; /* 1, or a number of columns that are neighbours, aligned, and all stored or all not */
};

/* Stores this lane's row r of `count` sums that lie side by side. */
DEVICE void store_row(row_target to, const frag_sum *sums, int count, int r) {
    int wide = SUM_STRETCH == 2 && to.run >= 8 && bytes_of(to.type) == 2 ? count / 2 * 2 : 0;
    UNROLL
    for (int n = 0; n < wide; n += 2) {
        u32 words[4];
        UNROLL
        for (int j = 0; j < 4; j++) {
            const float *pair = sums[n + j / 2].v + sum_index(r, j % 2 * 2);
            words[j] = to.type == TYPE_F16 ? pack(pair, 0, 2, f16()) : pack(pair, 0, 2, bf16());
        }
        transpose_in_row(words);
        int col = 16 * n + row_lane() * 8;
        if (col < to.size) store_words((u16 *)to.data + col, words, 16);
    }
    int run = MIN(to.run, SUM_STRETCH);
    UNROLL
    for (int c = SUM_COLS * wide; c < SUM_COLS * count; c += run) {
        int i = sum_index(r, c % SUM_COLS), col = c / SUM_COLS * 16 + sum_col(i);
        if (col < to.size)
            store_numbers(to.data, run > 1 ? col : col * to.stride, sums[c / SUM_COLS].v + i, run, to.type);
    }
}
