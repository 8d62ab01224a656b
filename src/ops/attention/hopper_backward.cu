/* dq, or dk and dv, or all three, on Hopper, for f16 and bf16: see gpu_backward.cuh and hopper_pipeline.cuh.
 * Tile:  ROWS own rows against COLS others at a time.
 * Flow:  in its turn a squad adds one tile to its sums and starts both products of rows for the next. Then it makes
 *        probabilities and their gradients of those, while the others have the matrix unit. */
#include "ops/attention/hopper_dq.cuh"

/* Shared memory answers slowly while the matrix unit reads it, so a tile's row_numbers are fetched during the wait for
 * its scores, if there are registers to spare. */
#define SUM_REGISTERS (8 * (HEAD_SUMS * HEAD_FRAGS + VALUE_SUMS * VALUE_FRAGS))
#define NUMBERS_EARLY                                                                                                  \
    (SUM_REGISTERS + 3 * COLS / 2 + 24 <= WORKER_REGISTERS && !MASKED && !BIAS_TYPE && !CAPPED && !DROPS)

struct gradients {
    frag_sum head[HEAD_FRAGS], value[VALUE_FRAGS];
};

DEVICE void release_stage(turn t, bool wanted) {
    release(HEAD_RING, t, wanted);
    if (VALUE_SUMS) release(VALUE_RING, t, wanted);
}

DEVICE void add_tiles(const attention_args &args, gradients &sums, backward_state &state, const work &w,
                      const own_rows &rows, int squad, turn own, turn &now) {
    place tile = first_tile(args, w);
    turn last = now;
    int steps = steps_of(args, w);
    await_turn(squad);
    NO_UNROLL
    for (int step = 0; step < steps; step++, tile = next_tile(w, tile), last = now, now = next_turn(now, STAGES)) {
        frag_sum p[SCORE_FRAGS], ds[SCORE_FRAGS], slopes[SCORE_FRAGS];
        wait_until_full(HEAD_RING, now);
        start_scores(p, own_head_tile(own), squad, head_tile(now), HEAD);
        wait_until_full(VALUE_RING, now);
        squad_wait(1); /* the second product needs the registers that the last tile's sums were reading */
        release_stage(last, step > 0);
        if (HEAD_SUMS) start_scores(ds, own_value_tile(own), squad, value_tile(now), VALUE);
        pass_turn(squad);

        const row_numbers *staged = (const row_numbers *)numbers_tile(now);
        mask_and_bias read = read_mask_and_bias(args, rows, tile);
        column_numbers columns[SCORE_FRAGS];
        UNROLL
        for (int n = 0; n < SCORE_FRAGS; n++)
            if (NUMBERS_EARLY) columns[n] = numbers_of_columns(args, w, tile, staged, n);
        squad_wait(0);
        squad_settle(p, SCORE_FRAGS);
        if (HEAD_SUMS) squad_settle(ds, SCORE_FRAGS);
        if (!VALUE_SUMS) release(VALUE_RING, now);
        release(OWN_RING, own, step + 1 == steps);

        frag_a weights[SCORE_FRAGS], changes[SCORE_FRAGS];
        make_scores(args, p, slopes, state.gain, rows, tile, read);
        UNROLL
        for (int n = 0; n < SCORE_FRAGS; n++) {
            if (!NUMBERS_EARLY) columns[n] = numbers_of_columns(args, w, tile, staged, n);
            make_gradients(args, p, ds, slopes, n, state, w, rows, tile, columns[n]);
            if (VALUE_SUMS) weights[n] = sum_as_a(p[n], 0);
            if (HEAD_SUMS) changes[n] = sum_as_a(ds[n], 0);
        }
        if (VALUE_SUMS) settle_weights(weights);
        if (HEAD_SUMS) settle_weights(changes);
        if (FUSED) leave_changes(changes, now);
        /* The assembler would put off some of that arithmetic until the turn has come, but not past a loop. */
        if (TAKE_TURNS) wait_until_full(HEAD_RING, now);
        await_turn(squad);
        if (HEAD_SUMS) start_sums(sums.head, changes, head_tile(now));
        if (VALUE_SUMS) start_sums(sums.value, weights, value_tile(now));
    }
    pass_turn(squad);
    squad_wait(0);
    if (HEAD_SUMS) squad_settle(sums.head, HEAD_FRAGS);
    if (VALUE_SUMS) squad_settle(sums.value, VALUE_FRAGS);
    release_stage(last, true);
}

/* The own tiles hold all that delta needs. */
DEVICE void take_own_numbers(const attention_args &args, backward_state &state, const work &w, const own_rows &rows,
                             turn own) {
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) state.own[r].shift = score_shift(args, rows.at[r], rows.at[r].row < w.s.queries);
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) {
        float delta = 0;
        UNROLL
        for (int run = 0; run < 2 * CEIL_DIV(VALUE, PANEL_COLS); run++) {
            int row = rows.at[r].row - w.first, col = run / 2 * PANEL_COLS + row_lane() * 16 + run % 2 * 8;
            float o[8], d_o[8];
            load_f32(o, panel_at((elem *)own_o_tile(own), ROWS, PANEL_COLS, row, col), 8);
            load_f32(d_o, panel_at((elem *)own_value_tile(own), ROWS, PANEL_COLS, row, col), 8);
            UNROLL
            for (int i = 0; i < 8; i++) delta = fmaf(o[i], d_o[i], delta);
        }
        state.own[r].delta = row_sum(delta) * factor(args, ATTN_DESCALE_O) * factor(args, ATTN_DESCALE_DO);
    }
}

DEVICE void do_work(const attention_args &args, const work &w, int squad, turn own, turn &other) {
    own_rows rows = own_rows_of(args, w, wave_id());
    backward_state state = backward_state_of(args);
    if (STAGES_O && w.tiles) take_own_numbers(args, state, w, rows, own);
    else find_own_numbers(args, state, w, rows);
    gradients sums = {};
    if (w.tiles) add_tiles(args, sums, state, w, rows, squad, own, other);
    store_gradients(args, state, w, rows, 0, sums.head, HEAD_FRAGS, sums.value, VALUE_FRAGS);
}

KERNEL(attention_backward, hopper_args, THREADS, BLOCKS) { run_roles(args); }
