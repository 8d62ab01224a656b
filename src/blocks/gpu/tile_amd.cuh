/* Fragments on AMD's matrix units, MFMA and WMMA. See tile.cuh.
 * The units give a lane a part of one column of their result. So they are handed b first and a second, which makes that
 * a part of one row of a b^T, and a sum is then laid out much as the next product wants its left side. */
#pragma once

#define FRAG_K (32 / elem_bytes)
/* The lanes of a row each hold a stretch of it, but on gfx11 each holds it all. */
#define STRETCH_WORDS (8 / ROW_LANES)
#if UNIT_WMMA_GFX11
#define FRAG_WORDS 8
#else
#define FRAG_WORDS STRETCH_WORDS
#endif

struct frag_a {
    u32 r[FRAG_WORDS];
};
typedef frag_a frag_b;

/* From the stretches that the lanes of a row have made, each its own. */
DEVICE frag_a from_stretches(const u32 *mine) {
    frag_a f;
    UNROLL
    for (int i = 0; i < STRETCH_WORDS; i++) {
#if UNIT_WMMA_GFX11
        u32 theirs = wave_read_xor(mine[i], 16);
        f.r[i] = row_lane() ? theirs : mine[i], f.r[STRETCH_WORDS + i] = row_lane() ? mine[i] : theirs;
#else
        f.r[i] = mine[i];
#endif
    }
    return f;
}

/* Each number has an address of its own. They are worked out anew each time, and packed at once: kept, either would
 * take more registers than the sums. */
DEVICE frag_a load_across(const elem *tile, int cols, int col, int k) {
    const int each = 4 / elem_bytes;
    u32 words[STRETCH_WORDS] = {};
    FINISH_HERE(col);
    UNROLL
    for (int i = 0; i < STRETCH_WORDS * each; i++) {
        u32 bits;
        load_words(&bits, tile_at(tile, cols, row_lane() * STRETCH_WORDS * each + i, col, k), elem_bytes);
        words[i / each] |= bits << i % each * 8 * elem_bytes;
    }
    UNROLL
    for (int i = 0; i < STRETCH_WORDS; i++) FINISH_HERE(words[i]);
    return from_stretches(words);
}

/* This lane's part of row `first + row`. */
DEVICE frag_a load_stretch(const elem *tile, int cols, int first, int row, int k, bool transposed) {
    if (transposed) return load_across(tile, cols, first + row, k);
    const int each = 4 / elem_bytes, start = row_lane() * FRAG_WORDS % 8 * each;
    frag_a f;
    UNROLL
    for (int i = 0; i < FRAG_WORDS; i += 4)
        load_words(f.r + i, tile_at(tile, cols, row, k + start + i * each, first), 4 * MIN(FRAG_WORDS, 4));
    return f;
}

DEVICE frag_a load_a(const elem *tile, int cols, int row, int k, bool transposed) {
    return load_stretch(tile, cols, row, lane_id() % 16, k, transposed);
}

DEVICE frag_b load_b(const elem *tile, int cols, int row, int k, bool transposed) {
    int mine = lane_id() % 16;
#if UNIT_WMMA_GFX11 /* It deals results to the halves of a wave in turns, which this order of the rows undoes. */
    mine = mine % 2 * 8 + mine / 2;
#endif
    return load_stretch(tile, cols, row, mine, k, transposed);
}

DEVICE void multiply_add(frag_sum &sum, const frag_a &a, const frag_b &b) { mma_16x16(sum.v, b.r, a.r, elem()); }

#if elem_bytes > 1
/* For sum_as_a in tile_rows.cuh. */
DEVICE frag_a amd_sum_as_a(const frag_sum &sum, int k) {
    u32 words[STRETCH_WORDS];
#if elem_bytes == 4
    int holder = sum_row(0) + 16 * (k / 4 + row_lane() / 2);
    UNROLL
    for (int i = 0; i < 2; i++) {
        u32 low = wave_read(f32_bits(sum.v[i]), holder), high = wave_read(f32_bits(sum.v[2 + i]), holder);
        words[i] = row_lane() % 2 ? high : low;
    }
#else
    UNROLL
    for (int i = 0; i < STRETCH_WORDS; i++) words[i] = round_pair(sum.v[2 * i], sum.v[2 * i + 1], elem());
#endif
    return from_stretches(words);
}
#endif
