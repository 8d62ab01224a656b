/* The gradient of the bias.
 * Tile:  a block owns ROWS by COLS of it, and goes through all the scores that those stand for, in a fixed order.
 * Flow:  tiles are summed in registers. A bias that is the same for all queries or keys is then summed across. */
#include "ops/attention/gpu_backward_tiles.cuh"

/* The indices along an axis of the scores that one along the bias stands for. */
struct span {
    int first, end;
};

DEVICE span span_of(const attention_args &args, int axis, int index, int whole) {
    return args.dbias_shape[axis] == 1 ? span{0, whole} : span{index, index + 1};
}

DEVICE void add_tiles(const attention_args &args, frag_sum *sums, const work &w, span key_tiles) {
    int first = MAX(key_tiles.first, w.begin / COLS), end = w.tiles ? MIN(key_tiles.end, CEIL_DIV(w.end, COLS)) : 0;
    if (first >= end) return;
    own_rows rows = own_rows_of(args, w, row_wave());
    backward_state state = backward_state_of(args);
    find_own_numbers(args, state, w, rows);
    place tile = first_tile(args, w);
    for (tile.row = first * COLS; tile.row < end * COLS; tile.row += COLS) {
        if (tile.row == first * COLS) fetch_own_tiles(args, w);
        fetch_stage(args, w, 0, tile);
        copy_commit();
        copy_wait(0);
        block_barrier();
        frag_sum p[SCORE_FRAGS], dz[SCORE_FRAGS];
        differentiate(args, p, dz, nullptr, state, w, rows, 0, tile);
        UNROLL
        for (int i = 0; i < SCORE_FRAGS * SUM_SIZE; i++)
            sums[i / SUM_SIZE].v[i % SUM_SIZE] += dz[i / SUM_SIZE].v[i % SUM_SIZE];
        block_barrier();
    }
}

DEVICE void store_tile(const attention_args &args, const frag_sum *sums, place first, int first_key) {
    float *tile = (float *)shared_memory();
    UNROLL
    for (int i = 0; i < SCORE_FRAGS * SUM_SIZE; i++)
        tile[(16 * row_wave() + sum_row(i % SUM_SIZE)) * COLS + i / SUM_SIZE * 16 + sum_col(i % SUM_SIZE)] =
            sums[i / SUM_SIZE].v[i % SUM_SIZE];
    block_barrier();
    for (int at = thread_id(); at < ROWS * COLS; at += THREADS) {
        place query = {first.batch, first.head, first.row + at / COLS};
        int key = first_key + at % COLS;
        if (query.row >= args.dbias_shape[2] || key >= args.dbias_shape[3]) continue;
        span rows = span_of(args, 2, at / COLS, ROWS), cols = span_of(args, 3, at % COLS, COLS);
        float total = 0;
        for (int row = rows.first; row < rows.end; row++) {
            float sum = 0;
            for (int col = cols.first; col < cols.end; col++) sum += tile[row * COLS + col];
            total += sum;
        }
        i64 offset = offset_of(args, ATTN_DBIAS, query) + key * args.layout[ATTN_DBIAS].stride[3];
        store_number(args.data[ATTN_DBIAS], offset, total, BIAS_TYPE);
    }
}

/* Units are the bias's tiles of keys (splits) and of queries (tiles), then its heads (owners). */
KERNEL(attention_dbias, attention_args, THREADS, 1) {
    follow_last_launch();
    int unit = block_id(), key_tile = take_digit(unit, args.schedule.splits);
    int query_tile = take_digit(unit, args.schedule.tiles), head = take_digit(unit, args.schedule.owners);
    span batches = span_of(args, 0, unit, args.batch), heads = span_of(args, 1, head, args.heads);
    span query_tiles = span_of(args, 2, query_tile, CEIL_DIV(args.rule.queries, ROWS));
    span key_tiles = span_of(args, 3, key_tile, CEIL_DIV(args.rule.keys, COLS));
    frag_sum sums[SCORE_FRAGS];
    clear_sums(sums, SCORE_FRAGS);
    for (int b = batches.first; b < batches.end; b++)
        for (int h = heads.first; h < heads.end; h++)
            for (int q = query_tiles.first; q < query_tiles.end; q++)
                add_tiles(args, sums, work_at(args, b, h, q), key_tiles);
    store_tile(args, sums, place{unit, head, query_tile * ROWS}, key_tile * COLS);
}
