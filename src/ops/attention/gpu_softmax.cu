/* gqa_softmax.
 * Tile:  TEAM lanes share a row. Each holds HELD runs of RUN columns in registers, counted from the row's `low`.
 * Flow:  what is held is read once, and waits as exponentials for the team's total. Up to STASHED more runs wait
 *        in shared memory as they came, and the rest is read twice.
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

DEVICE bool is_inside(const row &r, int col) { return (u32)(col - r.span.low) < (u32)(r.span.end - r.span.low); }

/* Columns outside the softmax count as minus infinity. */
DEVICE void unpack_run(float *values, const u32 *words, const row &r, int col) {
    UNROLL
    for (int i = 0; i < RUN; i++) values[i] = unpack(words, i, elem());
    if (col >= r.span.low && col + RUN <= r.span.end) return;
    UNROLL
    for (int i = 0; i < RUN; i++) values[i] = is_inside(r, col + i) ? values[i] : -INFINITE;
}

/* Stores exponentials times a factor. Columns outside the softmax are zeros even if that is NaN. */
DEVICE void store_run(const row &r, int col, float *values, float factor) {
    UNROLL
    for (int i = 0; i < RUN; i++) values[i] *= factor;
    if (col + RUN <= r.span.written && factor == factor) return store_f32(r.y + col * r.y_stride, values, RUN);
    UNROLL
    for (int i = 0; i < RUN; i++)
        if (col + i < r.span.written) set_f32(r.y[(col + i) * r.y_stride], is_inside(r, col + i) ? values[i] : 0);
}

DEVICE void store_zeros(const row &r, int col, int end) {
    float zeros[RUN] = {};
    NO_UNROLL
    for (; col + RUN <= end; col += STEP) store_f32(r.y + col * r.y_stride, zeros, RUN);
    if (RUN == 1 || col >= end) return;
    UNROLL
    for (int i = 0; i < RUN - 1; i++)
        if (col + i < end) set_f32(r.y[col + i], 0);
}

/* A maximum, and the sum of the exponentials relative to it. */
struct total {
    float top, sum;
};

DEVICE float top_of(const float *values, float top) {
    UNROLL
    for (int i = 0; i < RUN; i++) top = fmaxf(top, values[i]);
    return top;
}

/* In place. Gives their sum. */
DEVICE float exponentials(float *values, float top) {
    float sum = 0;
    UNROLL
    for (int i = 0; i < RUN; i++) sum += values[i] = fast_exp(values[i] - base_of(top));
    return sum;
}

/* Each thread has its slots to itself. They follow the waves' totals. */
DEVICE bytes16 *stash_at(int n) { return (bytes16 *)shared_memory() + THREADS / 64 + n * THREADS + thread_id(); }

/* The nth run after those that are held. */
DEVICE void read_run(float *values, const row &r, int col, int n) {
    u32 words[4];
    if (n < STASHED) load_words(words, stash_at(n), 16);
    else load_run(words, r, col);
    unpack_run(values, words, r, col);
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

DEVICE row row_of(const gqa_softmax_args &args, i64 block) {
    i64 batch = block * (THREADS / TEAM) + thread_id() / TEAM;
    if (batch >= args.rows) return row{};
    i64 token = take_digit(batch, args.tokens), head = take_digit(batch, args.heads);
    const i64 *a = args.x_stride, *b = args.y_stride;
    return row{(const elem *)args.x + batch * a[0] + head * a[1] + token * a[2],
               (elem *)args.y + batch * b[0] + head * b[1] + token * b[2], RUN > 1 ? 1 : a[3], RUN > 1 ? 1 : b[3],
               softmax_span_of(args.rule, args.seqlens_k + batch * args.seqlens_stride, (i32)token)};
}

/* What its team will hold. A unit has too few rows for the reading of one to hide behind the others' arithmetic. */
DEVICE void prefetch_row(const row &r) {
    int offset = (u32)thread_id() % TEAM * (128 / elem_bytes), col = r.span.low + offset;
    prefetch_if(col < r.span.end && offset < HELD * STEP, r.x + col * r.x_stride);
}

KERNEL(gqa_softmax, gqa_softmax_args, THREADS, RESIDENT) {
    follow_last_launch();
    row r = row_of(args, block_id());
    int lane_col = (u32)thread_id() % TEAM * RUN, start = r.span.low / RUN * RUN, first = start + lane_col;
    u32 words[HELD][4] = {};
    UNROLL
    for (int n = 0; n < HELD; n++)
        if (first + n * STEP < r.span.end) load_run(words[n], r, first + n * STEP);
    UNROLL
    for (int n = 0, col = first + HELD * STEP; n < STASHED; n++, col += STEP)
        if (col < r.span.end) copy_async(stash_at(n), r.x + col, 16, true, false);
    if (STASHED) copy_commit();
    if (args.ahead) prefetch_row(row_of(args, block_id() + args.ahead));
    /* Memory is slow to take part of a sector, unless the cache already has the rest. */
    prefetch_if(!lane_col && r.span.written * elem_bytes % 32, r.y + (r.span.written - 1) * r.y_stride);
    store_zeros(r, lane_col, start);
    store_zeros(r, CEIL_DIV(r.span.end, RUN) * RUN + lane_col, r.span.written);

    float held[HELD][RUN], values[RUN], held_top = -INFINITE;
    UNROLL
    for (int n = 0; n < HELD && first + n * STEP < r.span.end; n++) {
        unpack_run(held[n], words[n], r, first + n * STEP);
        held_top = top_of(held[n], held_top);
    }
    total mine = {held_top, 0};
    UNROLL
    for (int n = 0; n < HELD && first + n * STEP < r.span.end; n++) mine.sum += exponentials(held[n], held_top);
    if (STASHED) copy_wait(0);
    NO_UNROLL
    for (int n = 0, col = first + HELD * STEP; col < r.span.end; n++, col += STEP) {
        read_run(values, r, col, n);
        float top = top_of(values, mine.top);
        mine = total{top, mine.sum * fast_exp(mine.top - base_of(top)) + exponentials(values, top)};
    }

    total all = total_in_team(mine);
    float share = share_of(all.sum), factor = fast_exp(held_top - base_of(all.top)) * share;
    UNROLL
    for (int n = 0; n < HELD && first + n * STEP < r.span.end; n++) store_run(r, first + n * STEP, held[n], factor);
    NO_UNROLL
    for (int n = 0, col = first + HELD * STEP; col < r.span.end; n++, col += STEP) {
        read_run(values, r, col, n);
        exponentials(values, all.top);
        store_run(r, col, values, share);
    }
}
