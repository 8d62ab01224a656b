/* GQA's own step: the new k, rotated, and the new v go into the caches, and the rotated q goes into o.
 * Tile:  a thread takes a run of channels of one head of one token, and reads their partners too. */
#include "ops/attention/gpu_operands.cuh"

DEVICE int angle_row(const attention_args &args, place token, int past) {
    const void *positions = args.data[ATTN_POSITIONS];
    i64 at = offset_of(args, ATTN_POSITIONS, place{token.batch, token.row, 0});
    bool wide = args.layout[ATTN_POSITIONS].type == TYPE_I64;
    i64 row = !positions ? past + token.row : wide ? ((const i64 *)positions)[at] : ((const i32 *)positions)[at];
    return clamp_index(row, args.last_angle);
}

DEVICE void load_run(const attention_args &args, float *values, int index, place token, int channel) {
    i64 at = offset_of(args, index, token) + channel * column_stride(args, index, APPEND_RUN);
    load_numbers(values, args.data[index], at, APPEND_RUN, TYPE);
}

DEVICE void rotate(const attention_args &args, float *x, int index, place token, int channel, int past) {
    float partner[APPEND_RUN];
    if (INTERLEAVED && APPEND_RUN > 1) {
        UNROLL
        for (int i = 0; i < APPEND_RUN; i++) partner[i] = x[i ^ 1];
    } else {
        load_run(args, partner, index, token, INTERLEAVED ? channel ^ 1 : channel + (channel < PAIRS ? PAIRS : -PAIRS));
    }
    int row = angle_row(args, token, past);
    UNROLL
    for (int i = 0; i < APPEND_RUN; i++) {
        bool second = INTERLEAVED ? (channel + i) % 2 : channel >= PAIRS;
        place angle = {row, INTERLEAVED ? (channel + i) / 2 : channel + i - second * PAIRS, 0};
        float cos = load_number(args.data[ATTN_COS], offset_of(args, ATTN_COS, angle), ANGLE_TYPE);
        float sin = load_number(args.data[ATTN_SIN], offset_of(args, ATTN_SIN, angle), ANGLE_TYPE);
        x[i] = x[i] * cos + (second ? sin : -sin) * partner[i];
    }
}

DEVICE void move_run(const attention_args &args, int from, int to, place token, int channel, int past) {
    float x[APPEND_RUN];
    load_run(args, x, from, token, channel);
    if (from != ATTN_NEW_V && channel < 2 * PAIRS) rotate(args, x, from, token, channel, past);
    place target = to == ATTN_O ? token : stored_key(args, place{token.batch, token.head, past + token.row});
    i64 at = offset_of(args, to, target) + channel * column_stride(args, to, APPEND_RUN);
    store_numbers(args.data[to], at, x, APPEND_RUN, TYPE);
}

/* Units are runs of channels (splits), then the heads of k, v and q (owners), then tokens (tiles). */
KERNEL(gqa_append, attention_args, THREADS, 1) {
    follow_last_launch();
    admit_next_launch(); /* and only now, since it reads the lengths at once */
    i64 unit = (i64)block_id() * THREADS + thread_id();
    if (unit >= args.schedule.units) return;
    int channel = (int)take_digit(unit, args.schedule.splits) * APPEND_RUN;
    int head = (int)take_digit(unit, args.schedule.owners), row = (int)take_digit(unit, args.schedule.tiles);
    int batch = (int)unit, kv_heads = quotient(args.heads, args.group);
    sequence s = sequence_at(args, batch);
    if (row >= s.queries) return;
    if (head < kv_heads) move_run(args, ATTN_NEW_K, ATTN_K, place{batch, head, row}, channel, s.past);
    else if (head < 2 * kv_heads)
        move_run(args, ATTN_NEW_V, ATTN_V, place{batch, head - kv_heads, row}, channel, s.past);
    else move_run(args, ATTN_Q, ATTN_O, place{batch, head - 2 * kv_heads, row}, channel, s.past);
}
