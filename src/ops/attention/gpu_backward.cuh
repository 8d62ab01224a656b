/* The gradients of a tile of scores, for both tiers.
 *
 * Each gradient is summed by the block that owns its rows, so no two blocks add to one number and the bits repeat. One
 * launch owns queries, for dq. Another owns keys and sees everything transposed, for dk and dv, or there is one for
 * each of them if registers are short. All have the same form:
 *
 *     s = own_head other_head^T        dp = own_value other_value^T      (q and k; d_o and v)
 *     head_sums += ds other_head       value_sums += p other_value       (HEAD_SUMS; VALUE_SUMS) */
#pragma once

#include "ops/attention/gpu_gradient_parts.cuh"
#include "ops/attention/gpu_numbers.cuh"
#include "ops/attention/gpu_store.cuh"

struct backward_state {
    float gain, dp_gain;
    dropout_rule dropout;
    row_numbers own[SUM_ROWS]; /* if the own rows are queries */
    u32 amax_ds;
};

DEVICE backward_state backward_state_of(const attention_args &args) {
    backward_state state = {score_gain(args), factor(args, ATTN_DESCALE_DO) * factor(args, ATTN_DESCALE_V),
                            dropout_of(args)};
    state.dp_gain *= state.dropout.gain;
    return state;
}

DEVICE void find_own_numbers(const attention_args &args, backward_state &state, const work &w, const own_rows &rows) {
    UNROLL
    for (int r = 0; r < (OWN_KEYS ? 0 : SUM_ROWS); r++)
        state.own[r] = numbers_of(args, rows.at[r], rows.at[r].row < w.s.queries, ROW_LANES, ROW_LANE_STEP);
}

/* Leaves them for the later passes, if there is a workspace. The last tile fills all of a head's padding. */
DEVICE void keep_own_numbers(const attention_args &args, const backward_state &state, const work &w,
                             const own_rows &rows) {
    int padded = (int)args.padded_queries,
        end = w.first + ROWS < args.rule.queries ? MIN(w.first + ROWS, padded) : padded;
    if (w.split || row_lane()) return;
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) {
        row_numbers numbers = state.own[r];
        NO_UNROLL
        for (place at = rows.at[r]; at.row < end; at.row += ROWS, numbers = row_numbers{INFINITE, 0})
            *kept_numbers(args, at) = numbers;
    }
}

/* Those of a lane's columns of a fragment, if the columns are queries. */
struct column_numbers {
    row_numbers at[SUM_COLS];
};

/* `staged` has the tile's, if shared memory had room for them. */
DEVICE column_numbers numbers_of_columns(const attention_args &args, const work &w, place tile,
                                         const row_numbers *staged, int n) {
    column_numbers columns = {};
    UNROLL
    for (int c = 0; c < (OWN_KEYS ? SUM_COLS : 0); c++) {
        int col = 16 * n + sum_col(sum_index(0, c));
        float pair[4];
        if (OWN_STAGES) load_f32(pair, (const float *)(staged + col - c % 2), 4);
        place query = {tile.batch, tile.head, tile.row + col};
        columns.at[c] = OWN_STAGES ? row_numbers{pair[c % 2 * 2], pair[c % 2 * 2 + 1]}
                                   : numbers_of(args, query, query.row < w.s.queries, 1);
    }
    return columns;
}

/* Turns fragment n of the scores into the probabilities that dropout keeps, and that of dp into the gradient of z, or
 * with `slopes` into that of the scaled product. */
DEVICE void make_gradients(const attention_args &args, frag_sum *s, frag_sum *dp, const frag_sum *slopes, int n,
                           backward_state &state, const work &w, const own_rows &rows, place tile,
                           const column_numbers &columns) {
    u32 kept = DROPS && state.dropout.threshold ? kept_in(args, state.dropout, w, rows, tile, n) : ~0u;
    UNROLL
    for (int i = 0; i < SUM_SIZE; i++) {
        row_numbers numbers = OWN_KEYS ? columns.at[sum_own_col(i)] : state.own[sum_own_row(i)];
        float p = weight_of(s[n].v[i], state.gain, numbers.shift);
        s[n].v[i] = kept >> i & 1 ? p : 0;
        if (!HEAD_SUMS) continue;
        float dz = p * (kept >> i & 1 ? dp[n].v[i] * state.dp_gain - numbers.delta : -numbers.delta);
        dp[n].v[i] = CAPPED && slopes ? dz * slopes[n].v[i] : dz;
        if (!OWN_KEYS) raise_amax(state.amax_ds, dp[n].v[i]);
    }
}

DEVICE void store_gradient_part(const attention_args &args, output out, frag_sum *sums, const work &w,
                                const own_rows &rows, const float *gains) {
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) {
        float *to = gradient_part(args, w.split, rows.at[r]) + (out.index == ATTN_DV) * HEAD_PITCH + out.first;
        finish_sums(sums, out.count, r, gains[r]);
        store_row(row_target{to, 1, own_row_exists(args, rows.at[r]) ? out.size - out.first : 0, TYPE_F32, 2}, sums,
                  out.count, r);
    }
}

DEVICE void store_gradient(const attention_args &args, output out, frag_sum *sums, const work &w, const own_rows &rows,
                           float gain) {
    float gains[SUM_ROWS];
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) gains[r] = rows.low[r] < rows.high[r] ? gain : 0;
    if (args.schedule.splits.value > 1) store_gradient_part(args, out, sums, w, rows, gains);
    else store_output(args, out, sums, rows, gains);
}

/* The wave has share `part` of the columns, in so many fragments of each kind. */
DEVICE void store_gradients(const attention_args &args, const backward_state &state, const work &w,
                            const own_rows &rows, int part, frag_sum *head_sums, int head_frags, frag_sum *value_sums,
                            int value_frags) {
    if (HEAD_SUMS) {
        float gain = args.scale * factor(args, ATTN_SCALE_DS) * factor(args, ATTN_DESCALE_DS) *
                     factor(args, OWN_KEYS ? ATTN_DESCALE_Q : ATTN_DESCALE_K);
        output out = {ATTN_DQ + OWN_KEYS,     HEAD,      ATTN_SCALE_DQ + OWN_KEYS, ATTN_AMAX_DQ + OWN_KEYS,
                      16 * part * head_frags, head_frags};
        store_gradient(args, out, head_sums, w, rows, gain);
    }
    if (VALUE_SUMS) {
        float gain = factor(args, ATTN_SCALE_S) * factor(args, ATTN_DESCALE_S) * factor(args, ATTN_DESCALE_DO);
        output out = {ATTN_DV, VALUE, ATTN_SCALE_DV, ATTN_AMAX_DV, 16 * part * value_frags, value_frags};
        store_gradient(args, out, value_sums, w, rows, gain * state.dropout.gain);
    }
    if (!OWN_KEYS) keep_own_numbers(args, state, w, rows);
    if (!OWN_KEYS) publish_amax(args, ATTN_AMAX_DS, f32_bits(f32_from_bits(state.amax_ds) * args.scale) & 0x7fffffff);
}
