/* Attention's forward pass, for any GPU and any problem.
 * Tile:  ROWS queries, of all the heads that share a head of k and v, against COLS keys at a time.
 * Flow:  scores, online softmax and weights stay in registers; only k and v pass through shared memory.
 * Why:   decoding has one wave's worth of queries, so there the waves take different keys (KEY_WAVES), and so do the
 *        blocks (splits), by the length that they find on the device. Both are joined in a fixed order. */
#include "ops/attention/gpu_forward.cuh"
#include "ops/attention/gpu_tiles.cuh"

DEVICE elem *q_tile() { return (elem *)shared_memory(); }
DEVICE elem *k_tile(int stage) { return q_tile() + OWN_STAGES * ROWS * HEAD_COLS + stage * STAGE_ELEMS; }
DEVICE elem *v_tile(int stage) { return k_tile(stage) + COLS * HEAD_COLS; }

DEVICE void fetch_stage(const attention_args &args, const work &w, int stage, place tile) {
    fetch_tile(args, k_tile(stage), ATTN_K, w, false, tile);
    fetch_tile(args, v_tile(stage), ATTN_V, w, false, tile);
}

/* Number i of the state that this lane's counterpart in a wave of other keys hands over. */
DEVICE float &handed(int from, int i) {
    const int lanes = THREADS / KEY_WAVES, count = VALUE_FRAGS * SUM_SIZE + 3 * SUM_ROWS;
    int lane = (col_wave() * ROW_WAVES + row_wave()) * WAVE + lane_id();
    return ((float *)shared_memory())[((from - 1) * count + i) * lanes + lane];
}

DEVICE void hand_over(const running &so_far, const frag_sum *o) {
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) {
        handed(key_wave(), 3 * r) = so_far.top[r];
        handed(key_wave(), 3 * r + 1) = so_far.base[r];
        handed(key_wave(), 3 * r + 2) = so_far.sum[r];
    }
    UNROLL
    for (int i = 0; i < VALUE_FRAGS * SUM_SIZE; i++)
        handed(key_wave(), 3 * SUM_ROWS + i) = o[i / SUM_SIZE].v[i % SUM_SIZE];
}

DEVICE void take_over(running &so_far, frag_sum *o, int from) {
    float mine[SUM_ROWS], theirs[SUM_ROWS];
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) {
        float base = fmaxf(so_far.base[r], handed(from, 3 * r + 1));
        mine[r] = exp_of_difference(so_far.base[r], base), theirs[r] = exp_of_difference(handed(from, 3 * r + 1), base);
        so_far.top[r] = fmaxf(so_far.top[r], handed(from, 3 * r));
        so_far.base[r] = base;
        so_far.sum[r] = so_far.sum[r] * mine[r] + handed(from, 3 * r + 2) * theirs[r];
    }
    UNROLL
    for (int i = 0; i < VALUE_FRAGS * SUM_SIZE; i++) {
        float &value = o[i / SUM_SIZE].v[i % SUM_SIZE];
        value = value * mine[sum_own_row(i)] + handed(from, 3 * SUM_ROWS + i) * theirs[sum_own_row(i)];
    }
}

KERNEL(attention_forward, attention_args, THREADS, BLOCKS) {
    follow_last_launch();
    work w = work_of(args, block_id(), false);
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
        move_bases(s, gain, so_far, o, VALUE_FRAGS);
        float sums[SUM_ROWS] = {}; /* a tile's own, since one long chain would lose f32's accuracy */
        UNROLL
        for (int n = 0; n < SCORE_FRAGS; n++)
            s[n] = dropped(args, weights_of(s[n], gain, so_far, sums), dropout, w, rows, tile, n);
        UNROLL
        for (int r = 0; r < SUM_ROWS; r++) so_far.sum[r] += sums[r];
        accumulate(o, s, v_tile(stage), VALUE_COLS);
    }

    if (KEY_WAVES > 1 || !OWN_STAGES) block_barrier(); /* the tiles are done with, and so is q, which o may replace */
    if (KEY_WAVES > 1) {
        if (key_wave()) hand_over(so_far, o);
        block_barrier();
        if (key_wave()) return;
        NO_UNROLL
        for (int from = 1; from < KEY_WAVES; from++) take_over(so_far, o, from);
    }
    finish_rows(args, w, rows, so_far, o, col_wave() * VALUE_FRAGS * 16, VALUE_FRAGS, dropout.gain);
}
