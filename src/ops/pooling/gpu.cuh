/* What the pooling kernels share: a thread's place, indices, and the rule for a maximum.
 *
 * A pack is WIDTH neighbouring channels. Indices have INDEX_BYTES each, which is 0 if there are none; they lie in packs
 * too if PACKED_INDICES. If STAGED, the tensors are planes without gaps, and are reached in shared memory. */
#pragma once

#include "blocks/gpu/common.cuh"
#include "ops/pooling/axis_inline.h"
#include "ops/pooling/gpu_args.h"

#define LOWEST f32_from_bits(0xff800000)
#define NO_INDEX 0xffffffffu

struct place {
    index_t n, c, d, h, w;
    char *data[POOL_OPERANDS]; /* where each tensor starts, or would if all of it were staged */
};

/* Its dilation is a constant if it can be, which spares divisions. */
DEVICE pool_axis axis_of(const pool_args &args, int axis) {
    pool_axis a = args.axis[axis];
    if (!DILATED) a.dilation = 1;
    return a;
}

/* Neighbouring threads go along the innermost axis. */
DEVICE place place_of(const pool_args &args, index_t item) {
    place p;
    if (CHANNELS_LAST) p.c = take_digit(item, args.count[AXIS_C]) * WIDTH;
    p.w = take_digit(item, args.count[AXIS_W]);
    p.h = take_digit(item, args.count[AXIS_H]);
    p.d = HAS_DEPTH ? take_digit(item, args.count[AXIS_D]) : 0;
    if (!CHANNELS_LAST) p.c = take_digit(item, args.count[AXIS_C]);
    p.n = item;
    UNROLL
    for (int k = 0; k < POOL_OPERANDS; k++) p.data[k] = (char *)args.data[k];
    return p;
}

DEVICE index_t offset_along(const pool_args &args, int axis, int which, index_t at) {
    return STAGED && axis == AXIS_W ? at : at * (index_t)args.axis[axis].step[which];
}

DEVICE index_t offset_of(const pool_args &args, int which, const place &p, index_t d, index_t h, index_t w) {
    return offset_along(args, AXIS_N, which, p.n) + offset_along(args, AXIS_C, which, p.c) +
           offset_along(args, AXIS_D, which, d) + offset_along(args, AXIS_H, which, h) +
           offset_along(args, AXIS_W, which, w);
}

enum { INDEX_RUN = PACKED_INDICES ? WIDTH : 1, INDEX_WORDS = CEIL_DIV(INDEX_RUN * MAX(INDEX_BYTES, 1), 4) };

DEVICE char *index_address(const pool_args &args, const place &p, index_t offset, int channel) {
    return p.data[POOL_INDICES] + (i64)(offset + offset_along(args, AXIS_C, POOL_INDICES, channel)) * INDEX_BYTES;
}

DEVICE void load_indices(u32 *indices, const pool_args &args, const place &p, index_t offset) {
    UNROLL
    for (int first = 0; INDEX_BYTES && first < WIDTH; first += INDEX_RUN) {
        u32 words[INDEX_WORDS];
        load_words(words, index_address(args, p, offset, first), INDEX_RUN * INDEX_BYTES);
        UNROLL
        for (int j = 0; j < INDEX_RUN; j++) {
            u32 bits = words[j * INDEX_BYTES / 4] >> j * INDEX_BYTES % 4 * 8;
            indices[first + j] = INDEX_BYTES == 1 ? (u8)bits : INDEX_BYTES == 2 ? (u16)bits : bits;
        }
    }
}

DEVICE void store_indices(const pool_args &args, const place &p, index_t offset, const u32 *indices) {
    UNROLL
    for (int first = 0; INDEX_BYTES && first < WIDTH; first += INDEX_RUN) {
        u32 words[INDEX_WORDS] = {};
        UNROLL
        for (int j = 0; j < INDEX_RUN; j++) {
            u32 index = indices[first + j], bits = INDEX_BYTES == 1 ? (u8)index : INDEX_BYTES == 2 ? (u16)index : index;
            words[j * INDEX_BYTES / 4] |= bits << j * INDEX_BYTES % 4 * 8;
            if (INDEX_BYTES == 8) words[2 * j + 1] = (i32)index >> 31;
        }
        store_words(index_address(args, p, offset, first), words, INDEX_RUN * INDEX_BYTES);
    }
}

/* A window's result so far: the sum, or the maximum and its index. */
struct pooled {
    float value;
    u32 index;
};

/* `later` comes after `so_far` in row-major order. */
DEVICE pooled join(pooled so_far, pooled later) {
    if (MODE != POOL_MAX) return pooled{so_far.value + later.value, 0};
    bool wins = later.value > so_far.value || later.value != later.value;
    return pooled{wins ? later.value : so_far.value, wins ? later.index : so_far.index};
}

DEVICE float share_along(const pool_args &args, int axis, index_t out) {
    pool_axis a = axis_of(args, axis);
    return axis == AXIS_D && !HAS_DEPTH ? 1 : fast_reciprocal(divisor_along(&a, out, MODE));
}

/* A factor for each axis, which the windows of a thread then share. */
DEVICE float share_of(const pool_args &args, index_t d, index_t h, index_t w) {
    if (MODE == POOL_MAX || MODE == POOL_SUM) return MODE == POOL_MAX ? 1 : args.share;
    return share_along(args, AXIS_D, d) * share_along(args, AXIS_W, w) * share_along(args, AXIS_H, h);
}

DEVICE bool blends(const pool_args &args) { return args.alpha != 1 || args.beta != 0; }

/* `offset` is in x or y. Where `blend` is a constant, many stores need only one branch. */
DEVICE void store_result(const pool_args &args, const place &p, index_t offset, float *values, int count, bool blend) {
    elem *to = (elem *)p.data[BACKWARD ? POOL_X : POOL_Y] + offset;
    store_blended(to, values, count, blend ? args.alpha : 1, blend ? args.beta : 0);
}

/* `origin` is taken off the indices. */
DEVICE void store_pooled(const pool_args &args, const place &p, index_t h, const pooled *results, float share,
                         u32 origin, bool blend) {
    float values[WIDTH];
    u32 indices[WIDTH];
    UNROLL
    for (int j = 0; j < WIDTH; j++) values[j] = results[j].value * share, indices[j] = results[j].index - origin;
    store_result(args, p, offset_of(args, POOL_Y, p, p.d, h, p.w), values, WIDTH, blend);
    store_indices(args, p, offset_of(args, STAGED ? POOL_Y : POOL_INDICES, p, p.d, h, p.w), indices);
}
