/* The online softmax of the forward pass, for both tiers. */
#pragma once

#include "ops/attention/gpu_finish.cuh"
#include "ops/attention/gpu_scores.cuh"

/* Weights are taken relative to `base`, which follows a row's maximum only when it falls this far behind. So after the
 * first tiles the sums are hardly ever rescaled, and a weight is still at most 2^6. */
#define SLACK (PLAIN ? 6.0f : 4.0f)

/* Of a lane's rows so far. `sum` covers only the lane's own columns. */
struct running {
    float top[SUM_ROWS], base[SUM_ROWS], sum[SUM_ROWS];
    float shrink[SUM_ROWS]; /* what the latest tile did to the earlier weights */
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

/* Turns scores into weights. */
DEVICE void weigh_scores(frag_sum *s, running &so_far, float gain) {
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) {
        float tops[2] = {-INFINITE, -INFINITE}; /* two chains, for the latency */
        UNROLL
        for (int c = 0; c < 4 * SCORE_FRAGS; c++) {
            float score = s[c / 4].v[sum_index(r, c % 4)];
            tops[c % 2] = c < 2 ? score : fmaxf(tops[c % 2], score);
        }
        float top = so_far.top[r] = fmaxf(so_far.top[r], row_max(fmaxf(tops[0], tops[1])) * (PLAIN ? gain : 1));
        bool moves = top > so_far.base[r] + SLACK;
        so_far.shrink[r] = moves ? exp_of_difference(so_far.base[r], top) : 1;
        so_far.base[r] = moves ? top : so_far.base[r];
    }
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) {
        float sums[2] = {so_far.sum[r] * so_far.shrink[r], 0}, base = base_of(so_far.base[r]);
        UNROLL
        for (int c = 0; c < 4 * SCORE_FRAGS; c++) {
            float &score = s[c / 4].v[sum_index(r, c % 4)];
            score = weight_of(score, gain, base);
            sums[c % 2] = c == 1 ? score : sums[c % 2] + score;
        }
        so_far.sum[r] = sums[0] + sums[1];
    }
}

DEVICE void drop_weights(const attention_args &args, frag_sum *s, dropout_rule rule, const work &w,
                         const own_rows &rows, place tile) {
    if (!rule.threshold) return;
    UNROLL
    for (int n = 0; n < SCORE_FRAGS; n++) {
        u32 kept = kept_in(args, rule, w, rows, tile, n);
        UNROLL
        for (int i = 0; i < SUM_SIZE; i++) s[n].v[i] = kept >> i & 1 ? s[n].v[i] : 0;
    }
}

DEVICE void shrink_sums(frag_sum *o, int count, const running &so_far) {
    if (so_far.shrink[0] == 1 && so_far.shrink[SUM_ROWS - 1] == 1) return;
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) scale_row(o, count, r, so_far.shrink[r]);
}

/* Leaves a row for gpu_combine.cu. */
DEVICE void store_part(const parts_args &parts, int part, place query, float top, float sum, const frag_sum *o,
                       output out, int r, bool exists) {
    const i64 *stride = parts.top_stride;
    i64 row = part * stride[0] + query.batch * stride[1] + query.head * stride[2] + query.row;
    if (exists && !out.first && lane_id() % ROW_LANES == 0) parts.top[row] = top, parts.sum[row] = sum;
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
        bool exists = query.row < args.rule.queries, leads = !first && lane_id() % ROW_LANES == 0;
        float to_top = so_far.top[r] == -INFINITE ? 1 : exp_of_difference(so_far.base[r], so_far.top[r]);
        float top = so_far.top[r] * (PLAIN ? LN_2 : 1), sum = row_sum(so_far.sum[r]) * to_top;
        gains[r] = to_top * kept_gain;
        if (split) {
            scale_row(o, count, r, gains[r]);
            store_part(args.parts, w.split, query, top, sum, o, out, r, exists);
        } else {
            gains[r] *= finish_row(args, query, query.row < w.s.queries, exists && leads, top, sum, amax_s);
        }
    }
    if (split) return;
    store_output(args, out, o, rows, gains);
    publish_amax(args, ATTN_AMAX_S, amax_s);
}
