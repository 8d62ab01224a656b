/* dq, or dk and dv, for any GPU and any problem: see gpu_backward.cuh.
 * Tile:  ROWS own rows against COLS others at a time.
 * Flow:  probabilities and their gradients stay in registers, as the left sides of the products that follow. */
#include "ops/attention/gpu_backward_tiles.cuh"

KERNEL(attention_backward, attention_args, THREADS, BLOCKS) {
    follow_last_launch();
    work w = work_of(args, block_id(), false);
    if (w.tiles) fetch_own_tiles(args, w);
    stream others = stream_open(args, w);

    own_rows rows = own_rows_of(args, w, row_wave());
    backward_state state = backward_state_of(args);
    find_own_numbers(args, state, w, rows);
    frag_sum head_sums[HEAD_FRAGS], value_sums[VALUE_FRAGS];
    clear_sums(head_sums, HEAD_FRAGS);
    clear_sums(value_sums, VALUE_FRAGS);
    place tile = first_tile(args, w);
    NO_UNROLL
    for (int left = steps_of(args, w); left; left--, tile = next_tile(w, tile)) {
        int stage = stream_next(args, w, others);
        frag_sum p[SCORE_FRAGS], ds[SCORE_FRAGS], slopes[SCORE_FRAGS];
        differentiate(args, p, ds, slopes, state, w, rows, stage, tile);
        if (VALUE_SUMS) accumulate(value_sums, p, value_tile(stage), VALUE_COLS);
        if (HEAD_SUMS) accumulate(head_sums, ds, head_tile(stage), HEAD_COLS);
    }
    store_gradients(args, state, w, rows, col_wave(), head_sums, HEAD_FRAGS, value_sums, VALUE_FRAGS);
}
