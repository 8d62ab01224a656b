/* The end of a row of the forward pass: its sink, its statistics, and the factor that normalises it. */
#pragma once

#include "ops/attention/gpu_operands.cuh"

DEVICE void store_statistic(const attention_args &args, int index, place query, float value) {
    if (args.data[index]) ((float *)args.data[index])[offset_of(args, index, query)] = value;
}

/* Whether some result of this call depends on a row's largest score. */
DEVICE bool wants_top(const attention_args &args) {
    return EXACT_TOP && (args.data[ATTN_ROW_MAX] || args.data[ATTN_ROW_FACTOR] || args.data[ATTN_AMAX_S]);
}

/* From `top` and the sum of e^(z - top), gives what turns the sum of e^(z - top) v into the real o. `top` is the
 * largest score if the call wants_top, and otherwise near it. */
DEVICE float finish_row(const attention_args &args, place query, bool valid, bool writes, float top, float sum,
                        u32 &amax_s) {
    float max = top, shrink = 1, total = sum;
    if (SINKS && valid) {
        float sink = load_small(args, ATTN_SINKS, place{query.head, 0, 0});
        max = fmaxf(top, sink), shrink = fast_exp(top - base_of(max));
        total = sum * shrink + fast_exp(sink - base_of(max));
    }
    float share = share_of(total);
    if (HAS_LSE && writes) store_statistic(args, ATTN_LSE, query, max + fast_log(total));
    if (EXACT_TOP && writes) {
        store_statistic(args, ATTN_ROW_MAX, query, max);
        store_statistic(args, ATTN_ROW_FACTOR, query, share);
    }
    raise_amax(amax_s, shrink * share);
    return shrink * share * factor(args, ATTN_SCALE_S) * factor(args, ATTN_DESCALE_S) * factor(args, ATTN_DESCALE_V);
}

struct amaxes {
    u32 s, o;
};

/* The same for a run of PART_RUN columns, which it stores. */
DEVICE void finish_run(const attention_args &args, place query, bool valid, int column, float top, float sum,
                       const float *o, amaxes &seen) {
    const int run = MIN(OUT_RUN, PART_RUN);
    float gain = finish_row(args, query, valid, !column, top, sum, seen.s), values[PART_RUN];
    UNROLL
    for (int i = 0; i < PART_RUN; i++) {
        values[i] = gain == 0 || column + i >= VALUE ? 0 : o[i] * gain;
        raise_amax(seen.o, values[i]);
        values[i] *= factor(args, ATTN_SCALE_O);
    }
    UNROLL
    for (int i = 0; i < PART_RUN; i += run) {
        i64 at = offset_of(args, ATTN_O, query) + (column + i) * column_stride(args, ATTN_O, OUT_RUN);
        if (column + i < VALUE) store_numbers(args.data[ATTN_O], at, values + i, run, OUT_TYPE);
    }
}

/* The whole wave calls it. */
DEVICE void publish_amaxes(const attention_args &args, amaxes seen) {
    publish_amax(args, ATTN_AMAX_S, seen.s);
    publish_amax(args, ATTN_AMAX_O, seen.o);
}
