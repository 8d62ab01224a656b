/* The shared memory of the portable backward kernels: the own tiles, the stages, and the stages' row_numbers. */
#pragma once

#include "ops/attention/gpu_backward.cuh"
#include "ops/attention/gpu_tiles.cuh"

DEVICE elem *own_head_tile() { return (elem *)shared_memory(); }
DEVICE elem *own_value_tile() { return own_head_tile() + OWN_STAGES * ROWS * HEAD_COLS; }
DEVICE elem *head_tile(int stage) { return own_value_tile() + OWN_STAGES * ROWS * VALUE_COLS + stage * STAGE_ELEMS; }
DEVICE elem *value_tile(int stage) { return head_tile(stage) + COLS * HEAD_COLS; }
DEVICE row_numbers *tile_numbers(int stage) { return (row_numbers *)head_tile(STAGES) + stage * COLS; }

DEVICE void fetch_numbers(const attention_args &args, const work &w, row_numbers *to, place tile) {
    const int lanes = KEPT ? 1 : 4;
    for (int row = thread_id() / lanes; row < COLS; row += THREADS / lanes) {
        place query = {tile.batch, tile.head, tile.row + row};
        if (KEPT) {
            copy_async(to + row, kept_numbers(args, query), sizeof *to, true, false);
        } else {
            row_numbers numbers = compute_numbers(args, query, query.row < w.s.queries, lanes);
            if (thread_id() % lanes == 0) to[row] = numbers;
        }
    }
}

DEVICE void fetch_stage(const attention_args &args, const work &w, int stage, place tile) {
    fetch_tile(args, head_tile(stage), OTHER_HEAD, w, false, tile);
    fetch_tile(args, value_tile(stage), OTHER_VALUE, w, false, tile);
    if (OWN_KEYS && OWN_STAGES) fetch_numbers(args, w, tile_numbers(stage), tile);
}

DEVICE void fetch_own_tiles(const attention_args &args, const work &w) {
    fetch_own(args, own_head_tile(), OWN_HEAD, w);
    if (HEAD_SUMS) fetch_own(args, own_value_tile(), OWN_VALUE, w);
}

/* Fills in the probabilities of a stage's tile and their gradients, as make_gradients leaves them. */
DEVICE void differentiate(const attention_args &args, frag_sum *p, frag_sum *ds, frag_sum *slopes,
                          backward_state &state, const work &w, const own_rows &rows, int stage, place tile) {
    mask_and_bias read = read_mask_and_bias(args, rows, tile);
    multiply_rows(args, p, own_head_tile(), OWN_HEAD, w, rows, head_tile(stage));
    make_scores(args, p, slopes, state.gain, rows, tile, read);
    if (HEAD_SUMS) multiply_rows(args, ds, own_value_tile(), OWN_VALUE, w, rows, value_tile(stage));
    UNROLL
    for (int n = 0; n < SCORE_FRAGS; n++)
        make_gradients(args, p, ds, slopes, n, state, w, rows, tile,
                       numbers_of_columns(args, w, tile, tile_numbers(stage), n));
}
