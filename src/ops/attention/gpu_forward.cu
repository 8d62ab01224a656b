/* Attention's forward pass, for any GPU and any problem.
 * Tile:  ROWS queries, of all the heads that share a head of k and v, against COLS keys at a time.
 * Flow:  scores, online softmax and weights stay in registers; only k and v pass through shared memory.
 * Why:   decoding has one wave's worth of queries, so there the waves take different keys (KEY_WAVES), and so do the
 *        blocks (splits), by the length that they find on the device. See gpu_join.cuh. */
#include "ops/attention/gpu_join.cuh"

#define LINE_BYTES 128

DEVICE elem *q_tile() { return (elem *)shared_memory(); }
DEVICE elem *k_tile(int stage) { return q_tile() + OWN_STAGES * ROWS * HEAD_COLS + stage * STAGE_ELEMS; }
DEVICE elem *v_tile(int stage) { return k_tile(stage) + COLS * HEAD_COLS; }

DEVICE void fetch_stage(const attention_args &args, const work &w, int stage, place tile) {
    fetch_tile(args, k_tile(stage), ATTN_K, w, false, tile);
    fetch_tile(args, v_tile(stage), ATTN_V, w, false, tile);
}

DEVICE void prefetch_row(const attention_args &args, int index, place at) {
    const char *row = (const char *)args.data[index] + offset_of(args, index, at) * bytes_of(TYPE);
    UNROLL
    for (int done = 0; done < tiled_of(index).size * bytes_of(TYPE); done += LINE_BYTES) prefetch_if(true, row + done);
}

/* Keeps the memory busy between two launches. The last one may still be writing these rows, but the cache that all
 * units share will show that. */
DEVICE void prefetch_first_tiles(const attention_args &args, const work &w) {
    if (!w.tiles) return;
    place first = first_tile(args, w), query = own_place(args, w, thread_id());
    if (thread_id() < ROWS && query.row < w.s.queries) prefetch_row(args, ATTN_Q, query);
    if (thread_id() >= MIN(w.end - w.begin, COLS)) return;
    place key = stored_key(args, place{first.batch, first.head, first.row + thread_id()});
    prefetch_row(args, ATTN_K, key);
    prefetch_row(args, ATTN_V, key);
}

KERNEL(attention_forward, attention_args, THREADS, BLOCKS) {
    open_inbox(args);
    if (!LOOKS_AHEAD) follow_last_launch();
    work w = work_of(args, block_id(), false);
    if (LOOKS_AHEAD) {
        prefetch_first_tiles(args, w);
        follow_last_launch();
    }
    if (args.schedule.admits_next) admit_next_launch();
    if (w.tiles) fetch_own(args, q_tile(), ATTN_Q, w);
    stream keys = stream_open(args, w);

    own_rows rows = own_rows_of(args, w, row_wave());
    dropout_rule dropout = dropout_of(args);
    float gain = score_gain(args);
    running so_far = no_keys_yet();
    frag_sum o[VALUE_FRAGS];
    clear_sums(o, VALUE_FRAGS);
    place tile = first_tile(args, w);
    tile.row += key_wave() * WAVE_COLS;
    NO_UNROLL
    for (int step = 0; step < w.tiles; step++, tile.row += COLS) {
        int stage = stream_next(args, w, keys);
        frag_sum s[SCORE_FRAGS];
        mask_and_bias read = read_mask_and_bias(args, rows, tile);
        multiply_rows(args, s, q_tile(), ATTN_Q, w, rows, k_tile(stage));
        make_scores(args, s, nullptr, gain, rows, tile, read);
        move_bases(tops_of(s, gain), so_far, o, VALUE_FRAGS);
        float sums[SUM_ROWS] = {}; /* a tile's own, since one long chain would lose f32's accuracy */
        UNROLL
        for (int n = 0; n < SCORE_FRAGS; n++)
            s[n] = dropped(args, weights_of(s[n], gain, so_far.base, sums), dropout, w, rows, tile, n);
        UNROLL
        for (int r = 0; r < SUM_ROWS; r++) so_far.sum[r] += sums[r];
        accumulate(o, s, v_tile(stage), VALUE_COLS);
    }

    if (KEY_WAVES > 1 || !OWN_STAGES) block_barrier(); /* the tiles are done with, and so is q, which o may replace */
    if (KEY_WAVES == 1)
        return finish_rows(args, w, rows, so_far, o, col_wave() * VALUE_FRAGS * 16, VALUE_FRAGS, dropout.gain);
    leave_parts(args, w, rows, so_far, o, dropout.gain);
    block_barrier();
    join_parts(args, w);
}
