/* The end of a forward block whose waves took different keys.
 * Flow:  the waves leave their parts in shared memory, and a thread joins a run of PART_RUN columns of one row. If the
 *        splits are the blocks of a cluster, it sends the run to one of them, which joins again. All in a fixed order.
 * Why:   decoding is over in a few microseconds, and a second launch to join the splits would add two more. */
#pragma once

#include "ops/attention/gpu_forward.cuh"
#include "ops/attention/gpu_tiles.cuh"

#define ROW_RUNS MAX(CEIL_DIV(VALUE, PART_RUN), 1)
#define LEFT_PITCH ((ROW_RUNS + 1) * PART_RUN) /* a row's columns, then its top and its sum */

struct alignas(16) joined_run {
    float o[PART_RUN], top, sum;
};

/* Joins `count` parts, of at most `most` (a constant). Their columns start at `o` and their tops and sums at `ends`;
 * each is `stride` floats after the last. */
DEVICE joined_run join_runs(const float *o, const float *ends, int stride, int count, int most) {
    joined_run all = {{}, -INFINITE};
    float tops[MOST_CLUSTER];
    UNROLL
    for (int part = 0; part < most; part++) {
        tops[part] = part < count ? ends[part * stride] : -INFINITE;
        all.top = fmaxf(all.top, tops[part]);
    }
    UNROLL
    for (int part = 0; part < most; part++) {
        int at = part < count ? part * stride : 0; /* with no branch, all loads wait together */
        float weight = fast_exp(tops[part] - base_of(all.top)), run[PART_RUN];
        load_f32(run, o + at, PART_RUN);
        all.sum = fmaf(ends[at + 1], weight, all.sum);
        UNROLL
        for (int i = 0; i < PART_RUN; i++) all.o[i] += tops[part] == -INFINITE ? 0 : run[i] * weight;
    }
    return all;
}

DEVICE float *left_row(int part, int row) { return (float *)shared_memory() + (part * ROWS + row) * LEFT_PITCH; }

/* The tiles must be done with. */
DEVICE void leave_parts(const attention_args &args, const work &w, const own_rows &rows, const running &so_far,
                        frag_sum *o, float kept_gain) {
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) {
        float *row = left_row(key_wave(), rows.first + sum_row(sum_index(r, 0))), *ends = row + ROW_RUNS * PART_RUN;
        store_part(part_row{row, ends, ends + 1}, own_row_exists(args, rows.at[r]),
                   end_of_row(w, rows, so_far, r, kept_gain), o, col_wave() * VALUE_FRAGS * 16, VALUE_FRAGS, r);
    }
}

/* The runs of the block's rows that exist. */
DEVICE int runs_of(const attention_args &args, const work &w) {
    return (int)MIN(ROWS, args.rule.queries * args.schedule.pack.value - w.first) * ROW_RUNS;
}

DEVICE joined_run join_waves(int run) {
    const float *row = left_row(0, run / ROW_RUNS);
    return join_runs(row + run % ROW_RUNS * PART_RUN, row + ROW_RUNS * PART_RUN, ROWS * LEFT_PITCH, KEY_WAVES,
                     KEY_WAVES);
}

DEVICE void deliver_run(const attention_args &args, const work &w, int run, const joined_run &all, amaxes &seen) {
    place query = own_place(args, w, run / ROW_RUNS);
    int column = run % ROW_RUNS * PART_RUN;
    if (!args.parts.count)
        return finish_run(args, query, query.row < w.s.queries, column, all.top, all.sum, all.o, seen);
    part_row to = part_row_at(args.parts, w.split, query);
    if (!column) *to.top = all.top, *to.sum = all.sum;
    if (VALUE) store_f32(to.o + column, all.o, PART_RUN);
}

/* ---- In a cluster, the splits take the runs in turns ---- */

#if INBOX_AT
DEVICE u64 *mailbox() { return (u64 *)(shared_memory() + INBOX_AT); }
DEVICE joined_run *inbox(int slot) { return (joined_run *)(mailbox() + 2) + slot; }

DEVICE void open_inbox(const attention_args &args) {
    if (!args.schedule.clustered) return;
    if (!thread_id()) mailbox_open(mailbox());
    cluster_barrier();
}

DEVICE void join_in_cluster(const attention_args &args, const work &w, amaxes &seen) {
    int splits = (int)args.schedule.splits.value, runs = runs_of(args, w);
    int mine = quotient(runs + splits - 1 - w.split, args.schedule.splits);
    if (!thread_id()) mailbox_expect(mailbox(), mine * splits * (int)sizeof(joined_run));
    NO_UNROLL
    for (int run = thread_id(); run < runs; run += THREADS) {
        joined_run all = join_waves(run);
        int turn = run, rank = take_digit(turn, args.schedule.splits);
        joined_run *to = inbox(turn * splits + w.split);
        u32 columns[4], ends[4] = {f32_bits(all.top), f32_bits(all.sum)};
        UNROLL
        for (int i = 0; i < PART_RUN; i++) columns[i] = f32_bits(all.o[i]);
        mailbox_send(rank, to->o, columns, mailbox());
        mailbox_send(rank, &to->top, ends, mailbox());
    }
    mailbox_wait(mailbox(), 0);
    NO_UNROLL
    for (int turn = thread_id(); turn < mine; turn += THREADS) {
        const joined_run *first = inbox(turn * splits);
        joined_run all = join_runs(first->o, &first->top, sizeof(joined_run) / sizeof(float), splits, MOST_CLUSTER);
        deliver_run(args, w, turn * splits + w.split, all, seen);
    }
}
#else
DEVICE void open_inbox(const attention_args &) {}
DEVICE void join_in_cluster(const attention_args &, const work &, amaxes &) {}
#endif

/* After leave_parts and a barrier. */
DEVICE void join_parts(const attention_args &args, const work &w) {
    amaxes seen = {};
    if (INBOX_AT && args.schedule.clustered) {
        join_in_cluster(args, w, seen);
    } else {
        NO_UNROLL
        for (int run = thread_id(); run < runs_of(args, w); run += THREADS)
            deliver_run(args, w, run, join_waves(run), seen);
    }
    publish_amaxes(args, seen);
}
