/* The end of a row of the forward pass: its sink, its statistics, and the factor that normalises it. */
#pragma once

#include "ops/attention/gpu_operands.cuh"

DEVICE void store_statistic(const attention_args &args, int index, place query, float value) {
    if (args.data[index]) ((float *)args.data[index])[offset_of(args, index, query)] = value;
}

/* From `top` and the sum of e^(z - top), gives what turns the sum of e^(z - top) v into the real o. `top` is the
 * largest score if some result depends on that (EXACT_TOP), and otherwise near it. */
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
