/* What the backward pass takes from o, d_o and the row statistics. */
#pragma once

#include "ops/attention/gpu_operands.cuh"

DEVICE bool sees_a_key(sequence s, int query) { return query < s.queries && first_key(s, query) < end_key(s, query); }

DEVICE float statistic(const attention_args &args, int index, place query) {
    return ((const float *)args.data[index])[offset_of(args, index, query)];
}

/* p = e^(z - shift). Infinity makes every p of an empty row 0. */
DEVICE float shift_of(const attention_args &args, place query, bool valid) {
    float max = valid ? statistic(args, HAS_LSE ? ATTN_LSE : ATTN_ROW_MAX, query) : -INFINITE;
    float share = !HAS_LSE && valid ? statistic(args, ATTN_ROW_FACTOR, query) : 1;
    return max == -INFINITE ? INFINITE : HAS_LSE ? max : max - fast_log(share);
}

/* `lanes` lanes, `step` apart, share a row. Unless that is 1, the whole wave calls it. */
DEVICE float delta_of(const attention_args &args, place query, bool valid, int lanes, int step = 1) {
    i64 o_at = offset_of(args, ATTN_O, query), d_o_at = offset_of(args, ATTN_DO, query);
    float delta = 0;
    UNROLL_BY_4
    for (int done = 0; done < VALUE; done += lanes * RUN) {
        int col = done + lane_id() / step % lanes * RUN;
        if (!valid || col >= VALUE) continue;
        float o[RUN], d_o[RUN];
        load_numbers(o, args.data[ATTN_O], o_at + col * column_stride(args, ATTN_O, RUN), RUN, O_TYPE);
        load_numbers(d_o, args.data[ATTN_DO], d_o_at + col * column_stride(args, ATTN_DO, RUN), RUN, DO_TYPE);
        UNROLL
        for (int i = 0; i < RUN; i++) delta = fmaf(o[i], d_o[i], delta);
    }
    UNROLL
    for (int mask = 1; mask < lanes; mask *= 2) delta += wave_read_xor(delta, mask * step);
    return delta * factor(args, ATTN_DESCALE_O) * factor(args, ATTN_DESCALE_DO);
}

/* In the unit of weight_of. */
DEVICE float score_shift(const attention_args &args, place query, bool valid) {
    return shift_of(args, query, valid) * (PLAIN ? LOG2_E : 1);
}

DEVICE row_numbers compute_numbers(const attention_args &args, place query, bool valid, int lanes, int step = 1) {
    return row_numbers{score_shift(args, query, valid), delta_of(args, query, valid, lanes, step)};
}

/* They are computed unless the dq pass has KEPT them in the workspace. */
DEVICE row_numbers numbers_of(const attention_args &args, place query, bool valid, int lanes, int step = 1) {
    if (!KEPT) return compute_numbers(args, query, valid, lanes, step);
    return valid ? *kept_numbers(args, query) : row_numbers{INFINITE, 0};
}
