/* The online softmax of the forward pass, for both tiers. */
#pragma once

#include "ops/attention/gpu_finish.cuh"
#include "ops/attention/gpu_store.cuh"

/* Weights are taken relative to `base`, which follows a row's maximum only when it falls this far behind. So after the
 * first tiles the sums are hardly ever rescaled, and a weight is still at most 2^6. */
#define SLACK (PLAIN ? 6.0f : 4.0f)

/* Of a lane's rows so far. `top` and `base` are exponents (of two, if PLAIN), and `sum` covers only the lane's own
 * columns. */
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

struct row_values {
    float at[SUM_ROWS];
};

/* The largest exponent of each row in the first `count` fragments of scores, or NaN if they all are. */
DEVICE row_values tops_of(const frag_sum *s, float gain, int count = SCORE_FRAGS) {
    row_values tops;
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) {
        float chains[4]; /* several, for the latency */
        UNROLL
        for (int c = 0; c < SUM_COLS * count; c++) {
            float score = s[c / SUM_COLS].v[sum_index(r, c % SUM_COLS)];
            chains[c % 4] = c < 4 ? score : fmaxf(chains[c % 4], score);
        }
        tops.at[r] = fmaxf(fmaxf(chains[0], chains[1]), fmaxf(chains[2], chains[3])) * (PLAIN ? gain : 1);
    }
    UNROLL
    for (int mask = ROW_LANE_STEP; mask < ROW_LANES * ROW_LANE_STEP;
         mask *= 2) { /* all rows at once, for the latency */
        UNROLL
        for (int r = 0; r < SUM_ROWS; r++) tops.at[r] = fmaxf(tops.at[r], wave_read_xor(tops.at[r], mask));
    }
    return tops;
}

/* Makes the bases fit a tile, and rescales what has been summed: `count` fragments of o. */
DEVICE void move_bases(const row_values &tops, running &so_far, frag_sum *o, int count) {
    float shrink[SUM_ROWS];
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) {
        float top = so_far.top[r] = fmaxf(so_far.top[r], tops.at[r]), base = so_far.base[r];
        so_far.base[r] = top > base + SLACK ? top : base;
        shrink[r] = base == -INFINITE ? 1 : exp_of_difference(base, so_far.base[r]);
        so_far.sum[r] *= shrink[r];
    }
    if (shrink[0] == 1 && shrink[SUM_ROWS - 1] == 1) return;
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) scale_row(o, count, r, shrink[r]);
}

/* The weights of a fragment of scores, which are also added to each row's `sums`. */
DEVICE frag_sum weights_of(const frag_sum &s, float gain, const float *bases, float *sums) {
    frag_sum weights;
    UNROLL
    for (int i = 0; i < SUM_SIZE; i++)
        sums[sum_own_row(i)] += weights.v[i] = weight_of(s.v[i], gain, base_of(bases[sum_own_row(i)]));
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

/* Of a whole row: its sums times `gain` are those of e^(z - top) v, and `sum` is that of e^(z - top). */
struct row_end {
    float top, sum, gain;
};

DEVICE row_end end_of_row(const work &w, const own_rows &rows, const running &so_far, int r, float kept_gain) {
    float exact_top = so_far.top[r], base = so_far.base[r];
    bool valid = rows.at[r].row < w.s.queries, empty = !valid || base == -INFINITE;
    float to_top = EXACT_TOP && !empty ? exp_of_difference(base, exact_top) : 1;
    float top = empty ? -INFINITE : (EXACT_TOP ? exact_top : base) * (PLAIN ? LN_2 : 1);
    return row_end{top, row_sum(valid ? so_far.sum[r] : 0) * to_top, to_top * kept_gain};
}

/* Where a row goes that has yet to be joined with others. */
struct part_row {
    float *o, *top, *sum;
};

DEVICE part_row part_row_at(const parts_args &parts, int part, place query) {
    const i64 *stride = parts.top_stride;
    i64 row = part * stride[0] + query.batch * stride[1] + query.head * stride[2] + query.row;
    return part_row{(float *)parts.o + row * parts.o_stride[3], parts.top + row, parts.sum + row};
}

/* `o` is the wave's `count` fragments, from column `first` on. */
DEVICE void store_part(part_row to, bool exists, row_end end, frag_sum *o, int first, int count, int r) {
    if (exists && !first && !row_lane()) *to.top = end.top, *to.sum = end.sum;
    scale_row(o, count, r, end.gain);
    int size = exists && end.top != -INFINITE ? VALUE - first : 0;
    store_row(row_target{to.o + first, 1, size, TYPE_F32, 2}, o, count, r);
}

/* Stores the wave's share of o, or of a split's part for gpu_combine.cu. */
DEVICE void finish_rows(const attention_args &args, const work &w, const own_rows &rows, const running &so_far,
                        frag_sum *o, int first, int count, float kept_gain) {
    float gains[SUM_ROWS];
    u32 amax_s = 0;
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) {
        place query = rows.at[r];
        bool exists = own_row_exists(args, query), leads = exists && !first && !row_lane();
        row_end end = end_of_row(w, rows, so_far, r, kept_gain);
        if (args.parts.count) store_part(part_row_at(args.parts, w.split, query), exists, end, o, first, count, r);
        else gains[r] = end.gain * finish_row(args, query, query.row < w.s.queries, leads, end.top, end.sum, amax_s);
    }
    if (args.parts.count) return;
    store_output(args, output{ATTN_O, VALUE, ATTN_SCALE_O, ATTN_AMAX_O, first, count}, o, rows, gains);
    publish_amax(args, ATTN_AMAX_S, amax_s);
}
