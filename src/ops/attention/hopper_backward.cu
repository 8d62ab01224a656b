/* dq, or dk and dv, on Hopper, for f16 and bf16: see gpu_backward.cuh and hopper_pipeline.cuh.
 * Tile:  ROWS own rows against COLS others at a time.
 * Flow:  both products of rows start together, and the exponentials of the first are taken while the second runs.
 *        The squads drift apart, so that one fills the matrix unit while another waits. */
#include "ops/attention/gpu_backward.cuh"
#include "ops/attention/hopper_pipeline.cuh"

struct gradients {
    frag_sum head[HEAD_FRAGS], value[VALUE_FRAGS];
};

DEVICE void add_tile(const attention_args &args, gradients &sums, backward_state &state, const work &w,
                     const own_rows &rows, int squad, turn own, turn now, place tile) {
    frag_sum p[SCORE_FRAGS], ds[SCORE_FRAGS], slopes[SCORE_FRAGS];
    const row_numbers *columns = (const row_numbers *)numbers_tile(now);
    wait_until_full(HEAD_RING, now);
    await_turn(squad);
    start_scores(p, own_head_tile(own), squad, head_tile(now), HEAD);
    wait_until_full(VALUE_RING, now);
    if (HEAD_SUMS) start_scores(ds, own_value_tile(own), squad, value_tile(now), VALUE);
    pass_turn(squad);
    squad_wait(HEAD_SUMS);
    squad_settle(p, SCORE_FRAGS);
    make_probabilities(args, p, slopes, state, w, rows, tile, columns);
    if (HEAD_SUMS) {
        finish_arithmetic(p, VALUE_RING, now);
        squad_wait(0);
        squad_settle(ds, SCORE_FRAGS);
    }
    if (!VALUE_SUMS) release(VALUE_RING, now);
    make_gradients(args, p, ds, slopes, state, w, rows, tile, columns);

    frag_a weights[SCORE_FRAGS], changes[SCORE_FRAGS];
    if (VALUE_SUMS) round_scores(weights, p);
    if (HEAD_SUMS) round_scores(changes, ds);
    if (HEAD_SUMS) start_sums(sums.head, changes, head_tile(now));
    if (VALUE_SUMS) start_sums(sums.value, weights, value_tile(now));
    squad_wait(0);
    if (HEAD_SUMS) squad_settle(sums.head, HEAD_FRAGS);
    if (VALUE_SUMS) squad_settle(sums.value, VALUE_FRAGS);
    release(HEAD_RING, now);
    if (VALUE_SUMS) release(VALUE_RING, now);
}

/* Waits for the own tiles, which hold all that delta needs. The statistics arrive meanwhile. */
DEVICE void take_own_numbers(const attention_args &args, backward_state &state, const work &w, const own_rows &rows,
                             turn own) {
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) state.own[r].shift = score_shift(args, rows.at[r], rows.at[r].row < w.s.queries);
    wait_until_full(OWN_RING, own);
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) {
        float delta = 0;
        UNROLL
        for (int run = 0; run < 2 * CEIL_DIV(VALUE, PANEL_COLS); run++) {
            int row = rows.at[r].row - w.first, col = run / 2 * PANEL_COLS + lane_id() % ROW_LANES * 16 + run % 2 * 8;
            float o[8], d_o[8];
            load_f32(o, panel_at((elem *)own_o_tile(own), ROWS, PANEL_COLS, row, col), 8);
            load_f32(d_o, panel_at((elem *)own_value_tile(own), ROWS, PANEL_COLS, row, col), 8);
            UNROLL
            for (int i = 0; i < 8; i++) delta = fmaf(o[i], d_o[i], delta);
        }
        state.own[r].delta = row_sum(delta) * factor(args, ATTN_DESCALE_O) * factor(args, ATTN_DESCALE_DO);
    }
}

DEVICE void work_through(const attention_args &args, int squad) {
    if (squad == SQUADS - 1) pass_turn(squad);
    turn own = {}, now = {};
    work w;
    for (int number = 0; find_work(args, number, w); number++) {
        own_rows rows = own_rows_of(args, w, wave_id());
        backward_state state = backward_state_of(args);
        if (STAGES_O && w.tiles) take_own_numbers(args, state, w, rows, own);
        else find_own_numbers(args, state, w, rows);
        gradients sums = {};
        if (w.tiles) {
            wait_until_full(OWN_RING, own);
            place tile = first_tile(args, w);
            NO_UNROLL
            for (int left = steps_of(args, w); left; left--, tile = next_tile(w, tile), now = next_turn(now, STAGES))
                add_tile(args, sums, state, w, rows, squad, own, now, tile);
            release(OWN_RING, own);
            own = next_turn(own, OWN_STAGES);
        }
        store_gradients(args, state, w, rows, 0, sums.head, HEAD_FRAGS, sums.value, VALUE_FRAGS);
    }
    if (!squad) await_turn(squad);
}

KERNEL(attention_backward, hopper_args, THREADS, BLOCKS) { run_roles(args); }
