/* Attention's forward pass on Hopper, for f16 and bf16, and for FP8 scores with bf16 weights: see hopper_pipeline.cuh.
 * Tile:  ROWS queries of one head against COLS keys at a time.
 * Flow:  in its turn a squad adds one tile to its output and starts the scores of the next. Then it takes their
 *        exponentials, while the others have the matrix unit.
 * Why:   at head size 64 the exponentials take as long as the products, so nothing else may add to their time. */
#include "blocks/gpu/hopper_fp8.cuh"
#include "ops/attention/gpu_forward.cuh"
#include "ops/attention/hopper_products.cuh"

/* A lane's weights in one tile may add up to this, and each still fits in f16. */
#define MOST_WEIGHT 16384.0f

struct softmax {
    running so_far;
    dropout_rule dropout;
    float gain;
    bool based; /* all rows of the wave have met a key */
};

DEVICE bool all_are_based(const running &so_far) {
    return !wave_any(fminf(so_far.base[0], so_far.base[1]) == -INFINITE);
}

/* The first few scores of a row are a good enough guess. */
DEVICE void start_bases(const row_values &tops, running &so_far) {
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) so_far.top[r] = so_far.base[r] = fmaxf(tops.at[r], -INFINITE);
}

/* Looking for a tile's maximum would take half as long again. So the weights are first taken against the bases as they
 * stand, and taken again only if they come out too large. */
DEVICE void weigh(const attention_args &args, frag_a *weights, const frag_sum *s, softmax &state, frag_sum *o,
                  const work &w, const own_rows &rows, place tile) {
    running &so_far = state.so_far;
    float sums[SUM_ROWS];
    if (tile.row == w.begin) start_bases(tops_of(s, state.gain, 1), so_far), state.based = all_are_based(so_far);
    NO_UNROLL
    for (bool moves = wants_top(args) || !state.based;; moves = true) {
        if (moves) {
            move_bases(tops_of(s, state.gain), so_far, o, VALUE_FRAGS);
            state.based = all_are_based(so_far);
        }
        sums[0] = sums[1] = 0;
        UNROLL
        for (int n = 0; n < SCORE_FRAGS; n++)
            weights[n] = sum_as_a(
                dropped(args, weights_of(s[n], state.gain, so_far.base, sums), state.dropout, w, rows, tile, n), 0);
        if (moves || !wave_any(fmaxf(sums[0], sums[1]) > MOST_WEIGHT)) break;
    }
    so_far.sum[0] += sums[0], so_far.sum[1] += sums[1];
}

DEVICE void attend(const attention_args &args, frag_sum (&o)[VALUE_FRAGS], softmax &state, const work &w,
                   const own_rows &rows, int squad, turn own, turn &now) {
    place tile = first_tile(args, w);
    turn last = now;
    await_turn(squad);
    NO_UNROLL
    for (int step = 0; step < w.tiles; step++, tile.row += COLS, last = now, now = next_turn(now, STAGES)) {
        frag_sum s[SCORE_FRAGS];
        frag_a weights[SCORE_FRAGS];
        wait_until_full(HEAD_RING, now);
        start_scores(s, own_head_tile(own), squad, head_tile(now), HEAD_ELEMS);
        pass_turn(squad);
        mask_and_bias read = read_mask_and_bias(args, rows, tile);
        squad_wait(0);
        squad_settle(s, SCORE_FRAGS);
        squad_settle(o, VALUE_FRAGS);
        release(VALUE_RING, last, step > 0);
        release(HEAD_RING, now);
        release(OWN_RING, own, step + 1 == w.tiles);
        make_scores(args, s, nullptr, state.gain, rows, tile, read);
        weigh(args, weights, s, state, o, w, rows, tile);
        wait_until_full(VALUE_RING, now);
        await_turn(squad);
        start_sums(o, weights, value_tile(now));
    }
    pass_turn(squad);
    squad_wait(0);
    squad_settle(o, VALUE_FRAGS);
    release(VALUE_RING, last);
}

DEVICE void do_work(const attention_args &args, const work &w, int squad, turn own, turn &other) {
    own_rows rows = own_rows_of(args, w, wave_id());
    softmax state = {no_keys_yet(), dropout_of(args), score_gain(args)};
    frag_sum o[VALUE_FRAGS];
    clear_sums(o, VALUE_FRAGS);
    if (FP8 && w.tiles) take_sign_of_gain(args, own, squad);
    if (w.tiles) attend(args, o, state, w, rows, squad, own, other);
    finish_rows(args, w, rows, state.so_far, o, 0, VALUE_FRAGS, state.dropout.gain);
}

KERNEL(attention_forward, hopper_args, THREADS, BLOCKS) { run_roles(args); }
