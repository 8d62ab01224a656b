/* The end of a row of the forward pass: its sink, its statistics, and the factor that normalises it. */
#pragma once

#include "ops/attention/gpu_operands.cuh"

DEVICE void store_statistic(const attention_args &args, int index, place query, float value) {
    if (args.data[index]) ((float *)args.data[index])[offset_of(args, index, query)] = value;
}

/* From the largest score and the sum of e^(z - top), gives what turns the sum of e^(z - top) v into the real o. */
DEVICE float finish_row(const attention_args &args, place query, bool valid, bool writes, float top, float sum,
                        u32 &amax_s) {
    bool sinks = valid && args.data[ATTN_SINKS];
    float sink = sinks ? load_small(args, ATTN_SINKS, place{query.head, 0, 0}) : -INFINITE;
    float max = fmaxf(top, sink), shrink = fast_exp(top - base_of(max));
    float total = sum * shrink + fast_exp(sink - base_of(max)), share = share_of(total);
    if (writes) {
        store_statistic(args, ATTN_LSE, query, max + fast_log(total));
        store_statistic(args, ATTN_ROW_MAX, query, max);
        store_statistic(args, ATTN_ROW_FACTOR, query, share);
    }
    raise_amax(amax_s, shrink * share);
    return shrink * share * factor(args, ATTN_SCALE_S) * factor(args, ATTN_DESCALE_S) * factor(args, ATTN_DESCALE_V);
}
