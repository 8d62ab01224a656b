/* gqa_softmax.
 * Tile:  TEAM lanes share a row. Each holds HELD runs of RUN columns in registers, counted from the row's `low`.
 * Flow:  what is held is read once, and stays packed so that more rows fit on a unit. The rest is read twice.
 * Why:   lanes are chosen for the window, or else the capacity, but touch only the columns that the length gives. */
#include "blocks/gpu/common.cuh"
#include "ops/attention/gpu_exp.cuh"
#include "ops/attention/gpu_softmax_args.h"

#define STEP (TEAM * RUN)

struct row {
    const elem *x;
    elem *y;
    i64 x_stride, y_stride;
    softmax_span span;
};

DEVICE void load_run(u32 *words, const row &r, int col) { load_words(words, r.x + col * r.x_stride, RUN * elem_bytes); }

/* Columns outside the softmax are zeros even in a row of NaN. */
DEVICE void store_run(const row &r, int col, float *values) {
    if (col >= r.span.low && col + RUN <= r.span.end) return store_f32(r.y + col * r.y_stride, values, RUN);
    UNROLL
    for (int i = 0; i < RUN; i++) values[i] = col + i >= r.span.low && col + i < r.span.end ? values[i] : 0;
    if (col + RUN <= r.span.written) return store_f32(r.y + col * r.y_stride, values, RUN);
    UNROLL
    for (int i = 0; i < RUN; i++)
        if (col + i < r.span.written) set_f32(r.y[col + i], values[i]);
}

DEVICE void store_zeros(const row &r, int col, int end) {
    for (; col < end; col += STEP) {
        float zeros[RUN] = {};
        if (col + RUN <= end) store_f32(r.y + col * r.y_stride, zeros, RUN);
        else store_run(r, col, zeros);
    }
}

/* A maximum, and the sum of the exponentials relative to it. */
struct total {
    float top, sum;
};

DEVICE void add_run(total &mine, const u32 *words, const row &r, int col) {
    float values[RUN], top = mine.top;
    UNROLL
    for (int i = 0; i < RUN; i++) values[i] = unpack(words, i, elem());
    if (col < r.span.low || col + RUN > r.span.end) {
        UNROLL
        for (int i = 0; i < RUN; i++) values[i] = col + i >= r.span.low && col + i < r.span.end ? values[i] : -INFINITE;
    }
    UNROLL
    for (int i = 0; i < RUN; i++) top = fmaxf(top, values[i]);
    mine = total{top, mine.sum * fast_exp(mine.top - base_of(top))};
    UNROLL
    for (int i = 0; i < RUN; i++) mine.sum += fast_exp(values[i] - base_of(top));
}

DEVICE void finish_run(total all, const u32 *words, const row &r, int col) {
    float values[RUN];
    UNROLL
    for (int i = 0; i < RUN; i++) values[i] = fast_exp(unpack(words, i, elem()) - base_of(all.top)) * share_of(all.sum);
    store_run(r, col, values);
}

DEVICE total total_in_lanes(total mine, int lanes) {
    float top = mine.top;
    UNROLL
    for (int mask = 1; mask < lanes; mask *= 2) top = fmaxf(top, wave_read_xor(top, mask));
    float sum = mine.sum * fast_exp(mine.top - base_of(top));
    UNROLL
    for (int mask = 1; mask < lanes; mask *= 2) sum += wave_read_xor(sum, mask);
    return total{top, sum};
}

DEVICE total total_in_team(total mine) {
    const int waves = CEIL_DIV(TEAM, WAVE);
    mine = total_in_lanes(mine, MIN(TEAM, WAVE));
    if (waves == 1) return mine;
    total *shared = (total *)shared_memory();
    if (!lane_id()) shared[wave_id()] = mine;
    block_barrier();
    return total_in_lanes(shared[wave_id() / waves * waves + lane_id() % waves], waves);
}

DEVICE row row_of(const gqa_softmax_args &args) {
    i64 batch = (i64)block_id() * (THREADS / TEAM) + thread_id() / TEAM;
    if (batch >= args.rows) return row{};
    i64 token = take_digit(batch, args.tokens), head = take_digit(batch, args.heads);
    const i64 *a = args.x_stride, *b = args.y_stride;
    return row{(const elem *)args.x + batch * a[0] + head * a[1] + token * a[2],
               (elem *)args.y + batch * b[0] + head * b[1] + token * b[2], RUN > 1 ? 1 : a[3], RUN > 1 ? 1 : b[3],
               softmax_span_of(args.rule, args.seqlens_k + batch * args.seqlens_stride, (i32)token)};
}

KERNEL(gqa_softmax, gqa_softmax_args, THREADS, 1024 / THREADS) {
    follow_last_launch();
    row r = row_of(args);
    int lane_col = (u32)thread_id() % TEAM * RUN, start = r.span.low / RUN * RUN, first = start + lane_col;
    u32 held[HELD][4] = {}, words[4];
    UNROLL
    for (int n = 0; n < HELD; n++)
        if (first + n * STEP < r.span.end) load_run(held[n], r, first + n * STEP);
    store_zeros(r, lane_col, start);
    store_zeros(r, CEIL_DIV(r.span.end, RUN) * RUN + lane_col, r.span.written);

    total mine = {-INFINITE, 0};
    UNROLL
    for (int n = 0; n < HELD && first + n * STEP < r.span.end; n++) add_run(mine, held[n], r, first + n * STEP);
    for (int col = first + HELD * STEP; col < r.span.end; col += STEP) {
        load_run(words, r, col);
        add_run(mine, words, r, col);
    }

    total all = total_in_team(mine);
    UNROLL
    for (int n = 0; n < HELD && first + n * STEP < r.span.end; n++) finish_run(all, held[n], r, first + n * STEP);
    for (int col = first + HELD * STEP; col < r.span.end; col += STEP) {
        load_run(words, r, col);
        finish_run(all, words, r, col);
    }
}
