/* Fragments on NVIDIA's matrix unit. See tile.cuh. */
#pragma once

#define FRAG_K (32 / elem_bytes)
#if elem_bytes == 4 && !ALLOW_TF32
#define SPLIT_F32 1
#endif

/* Four quarters of 8 rows by 16 bytes. The unit wants those of A down the rows first, and those of B along k first. */
struct frag_a {
    u32 r[4];
#if SPLIT_F32
    u32 low[4]; /* what TF32 cuts off */
#endif
};
typedef frag_a frag_b;

#if elem_bytes == 4
/* Makes a fragment of plain f32 numbers fit for the unit, which ignores their last 13 bits. */
DEVICE void prepare_tf32(frag_a &f) {
    UNROLL
    for (int i = 0; i < 4; i++) {
        float x = f32_from_bits(f.r[i]);
#if SPLIT_F32
        f.low[i] = f32_bits(x - f32_from_bits(f.r[i] & 0xffffe000));
#else
        if (x == x) f.r[i] += 0x1000;
#endif
    }
}
#endif

DEVICE frag_a load_quarters(const elem *tile, int cols, int row, int k, bool transposed, bool rows_first) {
    frag_a f;
    int lane = lane_id(), quarter = lane / 8;
    int down = (rows_first ? quarter % 2 : quarter / 2) * 8,
        along = (rows_first ? quarter / 2 : quarter % 2) * FRAG_K / 2;
    if (!transposed) {
        load_matrices(f.r, tile_at(tile, cols, down + lane % 8, k + along, row), false);
    } else if (elem_bytes == 2) {
        load_matrices(f.r, tile_at(tile, cols, along + lane % 8, row + down, k), true);
    } else { /* load_matrices can only transpose 16-bit numbers */
        UNROLL
        for (int q = 0; q < 4; q++)
            f.r[q] = *(const u32 *)tile_at(tile, cols, (rows_first ? q / 2 : q % 2) * 4 + lane % 4,
                                           row + (rows_first ? q % 2 : q / 2) * 8 + lane / 4, k);
    }
#if elem_bytes == 4
    prepare_tf32(f);
#endif
    return f;
}

DEVICE frag_a load_a(const elem *tile, int cols, int row, int k, bool transposed) {
    return load_quarters(tile, cols, row, k, transposed, true);
}

DEVICE frag_b load_b(const elem *tile, int cols, int row, int k, bool transposed) {
    return load_quarters(tile, cols, row, k, transposed, false);
}

DEVICE void multiply_add(frag_sum &sum, const frag_a &a, const frag_b &b) {
    UNROLL
    for (int half = 0; half < 2; half++) {
        u32 b0 = b.r[2 * half], b1 = b.r[2 * half + 1];
#if SPLIT_F32
        /* Three products, the small ones first. The unit rounds its sums towards zero, which would add up over a long
         * sum, so the running total stays outside it. */
        float part[4] = {0, 0, 0, 0};
        mma_16x8(part, a.low, b0, b1, f32());
        mma_16x8(part, a.r, b.low[2 * half], b.low[2 * half + 1], f32());
        UNROLL
        for (int i = 0; i < 4; i++) part[i] = fmaxf(part[i], -3e38f); /* an infinity's low part is NaN */
        mma_16x8(part, a.r, b0, b1, f32());
        UNROLL
        for (int i = 0; i < 4; i++) sum.v[4 * half + i] += part[i];
#else
        mma_16x8(sum.v + 4 * half, a.r, b0, b1, elem());
#endif
    }
}
