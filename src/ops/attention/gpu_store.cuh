/* How a wave stores the sums of its own rows, for every pass and both tiers. */
#pragma once

#include "ops/attention/gpu_scores.cuh"

DEVICE void scale_row(frag_sum *sums, int count, int r, float gain) {
    UNROLL
    for (int c = 0; c < SUM_COLS * count; c++) sums[c / SUM_COLS].v[sum_index(r, c % SUM_COLS)] *= gain;
}

struct output {
    int index, size;  /* the operand, and its columns */
    int scale, amax;  /* its operands */
    int first, count; /* the wave's first column, and its fragments */
};

DEVICE bool own_row_exists(const attention_args &args, place at) {
    return at.row < (OWN_KEYS ? args.rule.keys : args.rule.queries);
}

/* As scale_row, but a gain of 0 gives zeros, whatever the sums are. */
DEVICE void finish_sums(frag_sum *sums, int count, int r, float gain) {
    scale_row(sums, count, r, gain);
    if (gain != 0) return;
    UNROLL
    for (int c = 0; c < SUM_COLS * count; c++) sums[c / SUM_COLS].v[sum_index(r, c % SUM_COLS)] = 0;
}

DEVICE void store_output_row(row_target to, const frag_sum *sums, int count, int r) {
#if FP8 /* such a kernel includes hopper_fp8.cuh first */
    if (OUT_TYPE == TYPE_E4M3 && OUT_RUN == 8) return store_e4m3_row(to, sums, count, r);
#endif
    store_row(to, sums, count, r);
}

/* Stores sums times each row's gain. */
DEVICE void store_output(const attention_args &args, output out, frag_sum *sums, const own_rows &rows,
                         const float *gains) {
    u32 amax = 0;
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) {
        if (scaled_operand(args, out.amax) && gains[r] != 0) {
            UNROLL
            for (int c = 0; c < SUM_COLS * out.count; c++)
                raise_amax(amax, sums[c / SUM_COLS].v[sum_index(r, c % SUM_COLS)] * gains[r]);
        }
        finish_sums(sums, out.count, r, gains[r] * factor(args, out.scale));
        i64 stride = column_stride(args, out.index, OUT_RUN);
        i64 offset = offset_of(args, out.index, rows.at[r]) + out.first * stride;
        row_target to = {(char *)args.data[out.index] + offset * bytes_of(OUT_TYPE), stride,
                         own_row_exists(args, rows.at[r]) ? out.size - out.first : 0, OUT_TYPE, OUT_RUN};
        store_output_row(to, sums, out.count, r);
    }
    publish_amax(args, out.amax, amax);
}
