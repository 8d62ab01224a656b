/* How attention's kernels reach their operands. gpu.c lists the constants that they are compiled with. */
#pragma once

#include "blocks/gpu/any_type.cuh"
#include "ops/attention/gpu_args.h"
#include "ops/attention/gpu_exp.cuh"

struct place {
    int batch, head, row;
};

DEVICE i64 offset_of(const attention_args &args, int index, place at) {
    const i64 *stride = args.layout[index].stride;
    return at.batch * stride[0] + at.head * stride[1] + at.row * stride[2];
}

/* The distance between a row's columns. Those that move in runs are neighbours. */
DEVICE i64 column_stride(const attention_args &args, int index, int run) {
    return run > 1 ? 1 : args.layout[index].stride[3];
}

/* For small operands, whose types are not compiled in. */
DEVICE float load_small(const attention_args &args, int index, place at) {
    return load_number(args.data[index], offset_of(args, index, at), (int)args.layout[index].type);
}

/* A scale or an amax, if the call has it. */
DEVICE void *scaled_operand(const attention_args &args, int index) { return SCALED ? args.data[index] : nullptr; }

DEVICE float factor(const attention_args &args, int index) {
    return scaled_operand(args, index) ? *(const float *)args.data[index] : 1;
}

DEVICE const i32 *stored_length(const attention_args &args, int index, int batch) {
    return args.data[index] ? (const i32 *)args.data[index] + batch * args.layout[index].stride[0] : nullptr;
}

DEVICE sequence sequence_at(const attention_args &args, int batch) {
    return sequence_of(args.rule, stored_length(args, ATTN_QUERY_LENGTHS, batch),
                       stored_length(args, ATTN_KEY_LENGTHS, batch));
}

/* Where a valid key is in k and v. */
DEVICE place stored_key(const attention_args &args, place key) {
    if (!PAGED) return key;
    int column = key.row, row = take_digit(column, args.page_size);
    const i32 *table = (const i32 *)args.data[ATTN_BLOCK_TABLE];
    int page = table[offset_of(args, ATTN_BLOCK_TABLE, place{key.batch, column, 0})];
    return place{clamp_index(page, args.last_page), key.head, row};
}

DEVICE row_numbers *kept_numbers(const attention_args &args, place query) {
    return args.numbers + ((i64)query.batch * args.heads + query.head) * args.padded_queries + query.row;
}

/* Magnitudes are compared by their bits, which puts NaN above all. */
DEVICE void raise_amax(u32 &amax, float value) {
    u32 magnitude = f32_bits(value) & 0x7fffffff;
    if (SCALED) amax = MAX(amax, magnitude);
}

/* The whole wave calls it. */
DEVICE void publish_amax(const attention_args &args, int index, u32 amax) {
    if (!scaled_operand(args, index)) return;
    UNROLL
    for (int mask = WAVE / 2; mask; mask /= 2) raise_amax(amax, f32_from_bits(wave_read_xor(amax, mask)));
    if (!lane_id()) atomic_max((u32 *)args.data[index], amax);
}
