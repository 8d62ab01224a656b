/* Attention's forward pass on Hopper, for f16 and bf16: see hopper_pipeline.cuh.
 * Tile:  ROWS queries of one head against COLS keys at a time.
 * Flow:  a squad starts the scores of the next tile and the output of the last one together, and takes the
 *        exponentials of the first while the second runs.
 * Why:   at head size 128 the exponentials take half as long as the products, so they have to hide behind them. */
#include "ops/attention/gpu_forward.cuh"
#include "ops/attention/hopper_pipeline.cuh"

struct softmax {
    running so_far;
    dropout_rule dropout;
    float gain;
};

DEVICE void soften(const attention_args &args, frag_sum *s, softmax &state, const work &w, const own_rows &rows,
                   place tile) {
    squad_settle(s, SCORE_FRAGS);
    make_scores(args, s, nullptr, state.gain, rows, tile);
    weigh_scores(s, state.so_far, state.gain);
    drop_weights(args, s, state.dropout, w, rows, tile);
}

DEVICE void attend(const attention_args &args, frag_sum (&o)[VALUE_FRAGS], softmax &state, const work &w,
                   const own_rows &rows, int squad, turn own, turn &now) {
    frag_sum s[SCORE_FRAGS];
    frag_a weights[SCORE_FRAGS];
    place tile = first_tile(args, w);
    wait_until_full(OWN_RING, own);
    wait_until_full(HEAD_RING, now);
    start_scores(s, own_head_tile(own), squad, head_tile(now), HEAD);
    squad_wait(0);
    release(HEAD_RING, now);
    soften(args, s, state, w, rows, tile);
    round_scores(weights, s);

    NO_UNROLL
    for (int step = 1; step < w.tiles; step++) {
        turn last = now;
        now = next_turn(now, STAGES), tile.row += COLS;
        wait_until_full(HEAD_RING, now);
        await_turn(squad);
        start_scores(s, own_head_tile(own), squad, head_tile(now), HEAD);
        wait_until_full(VALUE_RING, last);
        start_sums(o, weights, value_tile(last));
        pass_turn(squad);
        squad_wait(1);
        release(HEAD_RING, now);
        soften(args, s, state, w, rows, tile);
        finish_arithmetic(s, VALUE_RING, last);
        squad_wait(0);
        squad_settle(o, VALUE_FRAGS);
        release(VALUE_RING, last);
        round_scores(weights, s);
        shrink_sums(o, VALUE_FRAGS, state.so_far);
    }

    release(OWN_RING, own);
    wait_until_full(VALUE_RING, now);
    start_sums(o, weights, value_tile(now));
    squad_wait(0);
    squad_settle(o, VALUE_FRAGS);
    release(VALUE_RING, now);
    now = next_turn(now, STAGES);
}

DEVICE void work_through(const attention_args &args, int squad) {
    if (squad == SQUADS - 1) pass_turn(squad);
    turn own = {}, other = {};
    work w;
    for (int number = 0; find_work(args, number, w); number++) {
        own_rows rows = own_rows_of(args, w, wave_id());
        softmax state = {no_keys_yet(), dropout_of(args), score_gain(args)};
        frag_sum o[VALUE_FRAGS];
        clear_sums(o, VALUE_FRAGS);
        if (w.tiles) {
            attend(args, o, state, w, rows, squad, own, other);
            own = next_turn(own, OWN_STAGES);
        }
        finish_rows(args, w, rows, state.so_far, o, 0, VALUE_FRAGS, state.dropout.gain);
    }
    if (!squad) await_turn(squad);
}

KERNEL(attention_forward, hopper_args, THREADS, BLOCKS) { run_roles(args); }
