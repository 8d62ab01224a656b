/* Attention's forward pass on Hopper with both products in FP8: see hopper_pipeline.cuh.
 * Tile:  ROWS queries of one head against 128 keys at a time.
 * Flow:  a squad finds a tile's maximum, and multiplies each 32 weights by v as soon as it has made them. It adds that
 *        product to its output while the matrix unit makes the next scores.
 * Why:   each tile's weights are scaled to its own maximum and summed on their own. So E4M3's short range loses none
 *        that count, and the matrix unit's short sums are never longer than a tile. Exponentials would take longer than
 *        the products, but a number's code in E4M3 is all but linear in its logarithm: see code_of. */
#include "blocks/gpu/hopper_fp8.cuh"
#include "ops/attention/gpu_forward.cuh"
#include "ops/attention/hopper_products.cuh"

#define TOP_EXPONENT 8 /* of a tile's largest weight; E4M3 ends at 448 */
/* The code of 2^TOP_EXPONENT, less the mean by which a straight line between powers of two lies above the curve. */
#define TOP_CODE (8 * (TOP_EXPONENT + 7) - 0.46f)

#define HEADROOM 32 /* how far a maximum may pass the base of the output, which is in f32 */

struct softmax {
    running so_far;
    float gain;
    bool exact; /* the call wants statistics */
};

/* The code of a score's weight: 8 for each power of two. That is off by 3.1% on average, where rounding the true weight
 * is off by 2.7%. */
DEVICE float code_of(float score, float gain, float top) {
    return fmaf(score, gain * (8 * CODE_UNIT), fmaf(base_of(top), -8 * CODE_UNIT, TOP_CODE * CODE_UNIT));
}

/* Starts sums = weights times the tile of v. */
DEVICE void start_values(frag_sum *sums, frag_sum *s, const row_values &tops, float gain, turn now) {
    frag_a weights[SCORE_FRAGS / 2];
    UNROLL
    for (int n = 0; n < SCORE_FRAGS / 2; n++) {
        frag_sum codes[2];
        UNROLL
        for (int i = 0; i < 2 * SUM_SIZE; i++)
            codes[i / SUM_SIZE].v[i % SUM_SIZE] =
                code_of(s[2 * n + i / SUM_SIZE].v[i % SUM_SIZE], gain, tops.at[sum_own_row(i % SUM_SIZE)]);
        weights[n] = codes_as_a(codes);
        squad_start();
        squad_multiply_fp8<TRANSPOSED_ROWS, TYPE>(sums, weights[n],
                                                  operand_at(value_tile(now), TRANSPOSED_ROWS, 0, 16 * n), n > 0);
    }
    squad_commit();
}

/* Each row's sum of the weights before they are rounded. */
DEVICE row_values true_sums(const frag_sum *s, const row_values &tops, float gain) {
    row_values sums = {}, bases = {{tops.at[0] - TOP_EXPONENT, tops.at[1] - TOP_EXPONENT}};
    UNROLL
    for (int n = 0; n < SCORE_FRAGS; n++) weights_of(s[n], gain, bases.at, sums.at);
    return row_values{{row_sum(sums.at[0]), row_sum(sums.at[1])}};
}

/* What a tile's sums count for in the output, whose bases move if they have to. */
DEVICE row_values worth_of(const row_values &tops, softmax &state, frag_sum *o) {
    running &so_far = state.so_far;
    bool passed = tops.at[0] > so_far.base[0] + HEADROOM || tops.at[1] > so_far.base[1] + HEADROOM;
    if (wave_any(passed || state.exact)) move_bases(tops, so_far, o, VALUE_FRAGS);
    return row_values{{exp_of_difference(tops.at[0] - TOP_EXPONENT, so_far.base[0]),
                       exp_of_difference(tops.at[1] - TOP_EXPONENT, so_far.base[1])}};
}

/* The fragment after those of v has the sums of the rounded weights. Dividing by those cancels what errors it can; for
 * the statistics, the tile is scaled to have its true sums instead. */
DEVICE void add_values(frag_sum *o, frag_sum *sums, row_values worth, const row_values &exact, softmax &state) {
    squad_settle(sums, VALUE_FRAGS);
    float *ends = sums[VALUE_FRAGS].v;
    asm volatile("" : "+f"(ends[sum_index(0, 0)]), "+f"(ends[sum_index(1, 0)])::"memory");
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) {
        float weights = ends[sum_index(r, 0)];
        if (state.exact) worth.at[r] *= exact.at[r] * share_of(weights);
        state.so_far.sum[r] = fmaf(weights, worth.at[r] / ROW_LANES, state.so_far.sum[r]);
    }
    UNROLL
    for (int i = 0; i < VALUE_FRAGS * SUM_SIZE; i++) {
        float &total = o[i / SUM_SIZE].v[i % SUM_SIZE];
        total = fmaf(sums[i / SUM_SIZE].v[i % SUM_SIZE], worth.at[sum_own_row(i % SUM_SIZE)], total);
    }
    squad_settle(o, VALUE_FRAGS);
}

/* A step multiplies by its own tile of v and by the next tile of k. */
DEVICE void wait_for_step(turn step, int left) {
    if (left > 0) wait_until_full(VALUE_RING, step);
    if (left > 1) wait_until_full(HEAD_RING, next_turn(step, STAGES));
}

DEVICE void attend(const attention_args &args, frag_sum *o, softmax &state, const work &w, const own_rows &rows,
                   int squad, turn own, turn &now) {
    frag_sum s[SCORE_FRAGS], sums[VALUE_FRAGS + 1];
    place tile = first_tile(args, w);
    now = turn{(int)wave_read(now.stage, 0), wave_read(now.lap, 0)}; /* as in await_work */
    wait_until_full(HEAD_RING, now);
    start_scores(s, own_head_tile(own), squad, head_tile(now), HEAD_ELEMS);
    wait_for_step(now, w.tiles);
    bool clear = !wave_any(!is_clear(rows, tile));
    squad_wait(0);
    NO_UNROLL
    for (int left = w.tiles; left; left--) {
        squad_settle(s, SCORE_FRAGS);
        if (!clear) hide_scores(s, rows, tile);
        row_values tops = tops_of(s, state.gain), exact = {};
        if (state.exact) exact = true_sums(s, tops, state.gain);
        /* The assembler allows no branch among the products, so after the last tile it makes scores of anything. */
        turn next = next_turn(now, STAGES);
        await_turn(squad);
        start_values(sums, s, tops, state.gain, now);
        start_scores(s, own_head_tile(own), squad, head_tile(next), HEAD_ELEMS);
        pass_turn(squad);
        release(HEAD_RING, now);
        tile.row += COLS;
        clear = !wave_any(!is_clear(rows, tile));
        row_values worth = worth_of(tops, state, o);
        wait_for_step(next, left - 1);
        squad_wait(1);
        release(VALUE_RING, now);
        add_values(o, sums, worth, exact, state);
        now = next;
        squad_wait(0);
    }
    release(OWN_RING, own);
}

DEVICE void do_work(const attention_args &args, const work &w, int squad, turn own, turn &other) {
    own_rows rows = own_rows_of(args, w, wave_id());
    softmax state = {no_keys_yet(), score_gain(args), HAS_LSE || wants_top(args)};
    frag_sum o[VALUE_FRAGS];
    clear_sums(o, VALUE_FRAGS);
    if (w.tiles) {
        take_sign_of_gain(args, own, squad);
        attend(args, o, state, w, rows, squad, own, other);
    }
    finish_rows(args, w, rows, state.so_far, o, 0, VALUE_FRAGS, 1);
}

KERNEL(attention_forward, hopper_args, THREADS, BLOCKS) { run_roles(args); }
