/* gqa_softmax.
 * Tile:  TEAM lanes share a row. Each holds HELD runs of RUN columns in registers, counted from the row's `low`.
 * Flow:  what is held is read once and takes one exponential. Columns beyond that are read a second time.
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

/* Columns outside the softmax come as minus infinity. */
DEVICE void unpack_run(float *values, const u32 *words, const row &r, int col) {
    UNROLL
    for (int i = 0; i < RUN; i++) values[i] = unpack(words, i, elem());
    if (col >= r.span.low && col + RUN <= r.span.end) return;
    UNROLL
    for (int i = 0; i < RUN; i++) values[i] = col + i >= r.span.low && col + i < r.span.end ? values[i] : -INFINITE;
}

DEVICE void load_run(float *values, const row &r, int col) {
    u32 words[4];
    load_words(words, r.x + col * r.x_stride, RUN * elem_bytes);
    unpack_run(values, words, r, col);
}

/* Columns outside the softmax are zeros even in a row of NaN. */
DEVICE void store_run(const row &r, int col, float *values, float gain) {
    UNROLL
    for (int i = 0; i < RUN; i++) values[i] *= gain;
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
        else store_run(r, col, zeros, 0);
    }
}

/* A maximum, and the sum of the exponentials relative to it. */
struct total {
    float top, sum;
};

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

KERNEL(gqa_softmax, gqa_softmax_args, THREADS, 1) {
    follow_last_launch();
    admit_next_launch();
    row r = row_of(args);
    int lane_col = (u32)thread_id() % TEAM * RUN, start = r.span.low / RUN * RUN, first = start + lane_col;
    u32 words[HELD][4] = {};
    UNROLL
    for (int n = 0; n < HELD; n++)
        if (first + n * STEP < r.span.end)
            load_words(words[n], r.x + (first + n * STEP) * r.x_stride, RUN * elem_bytes);
    store_zeros(r, lane_col, start);
    store_zeros(r, CEIL_DIV(r.span.end, RUN) * RUN + lane_col, r.span.written);

    total mine = {-INFINITE, 0};
    UNROLL_BY_4
    for (int col = first + HELD * STEP; col < r.span.end; col += STEP) {
        float values[RUN], top = mine.top;
        load_run(values, r, col);
        UNROLL
        for (int i = 0; i < RUN; i++) top = fmaxf(top, values[i]);
        mine = total{top, mine.sum * fast_exp(mine.top - base_of(top))};
        UNROLL
        for (int i = 0; i < RUN; i++) mine.sum += fast_exp(values[i] - base_of(top));
    }

    float held[HELD][RUN], top = mine.top;
    UNROLL
    for (int n = 0; n < HELD; n++) {
        if (first + n * STEP >= r.span.end) break;
        unpack_run(held[n], words[n], r, first + n * STEP);
        UNROLL
        for (int i = 0; i < RUN; i++) top = fmaxf(top, held[n][i]);
    }
    mine = total{top, mine.sum * fast_exp(mine.top - base_of(top))};
    UNROLL
    for (int n = 0; n < HELD; n++) {
        if (first + n * STEP >= r.span.end) break;
        UNROLL
        for (int i = 0; i < RUN; i++) mine.sum += held[n][i] = fast_exp(held[n][i] - base_of(top));
    }

    total all = total_in_team(mine);
    float share = share_of(all.sum), gain = fast_exp(top - base_of(all.top)) * share;
    UNROLL
    for (int n = 0; n < HELD; n++)
        if (first + n * STEP < r.span.end) store_run(r, first + n * STEP, held[n], gain);
    for (int col = first + HELD * STEP; col < r.span.end; col += STEP) {
        float values[RUN];
        load_run(values, r, col);
        UNROLL
        for (int i = 0; i < RUN; i++) values[i] = fast_exp(values[i] - base_of(all.top));
        store_run(r, col, values, share);
    }
}
