/* The online softmax of the forward pass, for both tiers. */
#pragma once

#include "ops/attention/gpu_finish.cuh"
#include "ops/attention/gpu_scores.cuh"

/* Weights are taken relative to `base`, which follows a row's maximum only when it falls this far behind. So after the
 * first tiles the sums are hardly ever rescaled, and a weight is still at most 2^6. */
#define SLACK (PLAIN ? 6.0f : 4.0f)

/* Of a lane's rows so far. `top` is a score as make_scores leaves it, and `sum` covers only the lane's own columns. */
struct running {
    float top[SUM_ROWS], base[SUM_ROWS], sum[SUM_ROWS];
};

DEVICE float exp_of_difference(float x, float base) {
    return PLAIN ? fast_exp2(x - base_of(base)) : fast_exp(x - base_of(base));
}

DEVICE running no_keys_yet() {
    running so_far;
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) so_far.top[r] = so_far.base[r] = -INFINITE, so_far.sum[r] = 0;
    return so_far;
}

/* Makes the bases fit a tile of scores, and rescales what has been summed: `count` fragments of o. */
DEVICE void move_bases(const frag_sum *s, float gain, running &so_far, frag_sum *o, int count) {
    float shrink[SUM_ROWS];
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) {
        float tops[2] = {so_far.top[r], so_far.top[r]}; /* two chains, for the latency */
        UNROLL
        for (int c = 0; c < SUM_COLS * SCORE_FRAGS; c++)
            tops[c % 2] = fmaxf(tops[c % 2], s[c / SUM_COLS].v[sum_index(r, c % SUM_COLS)]);
        so_far.top[r] = row_max(fmaxf(tops[0], tops[1]));
        float top = so_far.top[r] * (PLAIN ? gain : 1), base = so_far.base[r];
        so_far.base[r] = top > base + SLACK ? top : base;
        shrink[r] = base == -INFINITE ? 1 : exp_of_difference(base, so_far.base[r]);
        so_far.sum[r] *= shrink[r];
    }
    if (shrink[0] == 1 && shrink[SUM_ROWS - 1] == 1) return;
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) scale_row(o, count, r, shrink[r]);
}

/* The weights of a fragment of scores, which are also added to each row's `sums`. */
DEVICE frag_sum weights_of(const frag_sum &s, float gain, const running &so_far, float *sums) {
    frag_sum weights;
    UNROLL
    for (int i = 0; i < SUM_SIZE; i++)
        sums[sum_own_row(i)] += weights.v[i] = weight_of(s.v[i], gain, base_of(so_far.base[sum_own_row(i)]));
    return weights;
}

DEVICE frag_sum dropped(const attention_args &args, frag_sum weights, dropout_rule rule, const work &w,
                        const own_rows &rows, place tile, int n) {
    if (!rule.threshold) return weights;
    u32 kept = kept_in(args, rule, w, rows, tile, n);
    UNROLL
    for (int i = 0; i < SUM_SIZE; i++) weights.v[i] = kept >> i & 1 ? weights.v[i] : 0;
    return weights;
}

/* Leaves a row for gpu_combine.cu. */
DEVICE void store_part(const parts_args &parts, int part, place query, float top, float sum, const frag_sum *o,
                       output out, int r, bool exists) {
    const i64 *stride = parts.top_stride;
    i64 row = part * stride[0] + query.batch * stride[1] + query.head * stride[2] + query.row;
    if (exists && !out.first && row_lane() == 0) parts.top[row] = top, parts.sum[row] = sum;
    int size = exists && top != -INFINITE ? VALUE - out.first : 0;
    store_row(row_target{(float *)parts.o + row * parts.o_stride[3] + out.first, 1, size, TYPE_F32, 2}, o, out.count,
              r);
}

/* `o` is the wave's `count` fragments, from column `first` on. */
DEVICE void finish_rows(const attention_args &args, const work &w, const own_rows &rows, const running &so_far,
                        frag_sum *o, int first, int count, float kept_gain) {
    output out = {ATTN_O, VALUE, ATTN_SCALE_O, ATTN_AMAX_O, first, count};
    bool split = SPLIT && (!PACKED || args.parts.count);
    float gains[SUM_ROWS];
    u32 amax_s = 0;
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) {
        place query = rows.at[r];
        bool exists = query.row < args.rule.queries, leads = !first && row_lane() == 0;
        float exact_top = so_far.top[r] * (PLAIN ? score_gain(args) : 1), base = so_far.base[r];
        bool valid = query.row < w.s.queries, empty = !valid || base == -INFINITE;
        float to_top = EXACT_TOP && !empty ? exp_of_difference(base, exact_top) : 1;
        float top = empty ? -INFINITE : (EXACT_TOP ? exact_top : base) * (PLAIN ? LN_2 : 1);
        float sum = row_sum(valid ? so_far.sum[r] : 0) * to_top;
        gains[r] = to_top * kept_gain;
        if (split) {
            scale_row(o, count, r, gains[r]);
            store_part(args.parts, w.split, query, top, sum, o, out, r, exists);
        } else {
            gains[r] *= finish_row(args, query, valid, exists && leads, top, sum, amax_s);
        }
    }
    if (split) return;
    store_output(args, out, o, rows, gains);
    publish_amax(args, ATTN_AMAX_S, amax_s);
}
