/* Joins partial results in a fixed order.
 * Tile:  a run of MERGE_RUN columns of one row. Several lanes of a wave share its parts.
 * Why:   decoding has few rows and many parts, and one lane would wait for memory once for each. */
#pragma once

#include "blocks/gpu/any_type.cuh"
#include "ops/attention/gpu_exp.cuh"
#include "ops/attention/gpu_merge_args.h"

#define MERGE_THREADS 128

struct part {
    float top, sum, o[MERGE_RUN];
};

struct merged {
    i64 batch, head, query, column;
    bool leads; /* this lane has the whole result */
    part all;
};

DEVICE void join(part &to, const part &other) {
    float top = fmaxf(to.top, other.top);
    float mine = fast_exp(to.top - base_of(top)), theirs = fast_exp(other.top - base_of(top));
    to.top = top;
    to.sum = to.sum * mine + other.sum * theirs;
    UNROLL
    for (int i = 0; i < MERGE_RUN; i++) to.o[i] = to.o[i] * mine + (other.top == -INFINITE ? 0 : other.o[i] * theirs);
}

/* The first thing that its kernel does: it follows the last launch once it has its addresses. */
DEVICE merged merge_parts(const parts_args &parts, bool has_columns, bool admits_next) {
    int lanes = 1 << parts.lane_bits, side = WAVE >> parts.lane_bits;
    merged m;
    m.batch = ((i64)block_id() * (MERGE_THREADS / WAVE) + wave_id()) * side + (lane_id() & (side - 1));
    bool present = m.batch < parts.items;
    m.column = take_digit(m.batch, parts.runs) * MERGE_RUN;
    m.query = take_digit(m.batch, parts.queries), m.head = take_digit(m.batch, parts.heads);
    m.leads = present && lane_id() < side;
    m.all = part{-INFINITE};

    const i64 *a = parts.o_stride, *b = parts.top_stride;
    i64 o_at = m.batch * a[1] + m.head * a[2] + m.query * a[3] + m.column * a[4];
    i64 top_at = m.batch * b[1] + m.head * b[2] + m.query * b[3], count = present ? parts.count : 0;
    follow_last_launch();
    if (admits_next) admit_next_launch();
    for (i64 first = lane_id() * lanes / WAVE; first < count; first += PART_BATCH * lanes) {
        part next[PART_BATCH];
        UNROLL
        for (int n = 0; n < PART_BATCH; n++) { /* all loads come first, so that they wait together */
            i64 i = first + n * lanes;
            next[n] = part{-INFINITE};
            if (i >= count) continue;
            next[n].top = parts.top[top_at + i * b[0]];
            next[n].sum = parts.sum ? parts.sum[top_at + i * b[0]] : 1;
            if (has_columns) load_numbers(next[n].o, parts.o, o_at + i * a[0], MERGE_RUN, PART_TYPE);
        }
        UNROLL
        for (int n = 0; n < PART_BATCH; n++) join(m.all, next[n]);
    }
    NO_UNROLL
    for (int mask = side; mask < WAVE; mask *= 2) {
        part other = {wave_read_xor(m.all.top, mask), wave_read_xor(m.all.sum, mask)};
        UNROLL
        for (int i = 0; i < MERGE_RUN; i++) other.o[i] = wave_read_xor(m.all.o[i], mask);
        join(m.all, other);
    }
    return m;
}
