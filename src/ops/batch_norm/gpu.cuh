/* What both kernels of batch normalisation need: the features' arithmetic, and adding up sums across threads. */
#pragma once

#include "blocks/gpu/common.cuh"
#include "ops/batch_norm/gpu_args.h"

/* Parameters are touched once for each feature, so their types (kiln_type) can wait until the launch. */
enum { TYPE_F32 = 1, TYPE_F16 = 2 };

DEVICE float scalar_load_as(u32 type, const void *base, i64 at) {
    if (type == TYPE_F32) return ((const f32 *)base)[at];
    return type == TYPE_F16 ? to_f32(((const f16 *)base)[at]) : to_f32(((const bf16 *)base)[at]);
}

DEVICE void scalar_store_as(u32 type, void *base, i64 at, float value) {
    if (type == TYPE_F32) set_f32(((f32 *)base)[at], value);
    else if (type == TYPE_F16) set_f32(((f16 *)base)[at], value);
    else set_f32(((bf16 *)base)[at], value);
}

#include "ops/batch_norm/feature_inline.h"

DEVICE i64 parameter_offset(const norm_args &args, i64 index) {
    i64 offset = 0;
    NO_UNROLL
    for (int i = 0; i < args.feature_rank; i++)
        offset += take_digit(index, args.features.size[i]) * args.features.stride[NORM_SCALE][i];
    return offset;
}

/* The feature after one of the two reductions. `before` counts only for the gradients. */
DEVICE feature feature_after(const norm_args &args, int step, i64 index, const feature &before, feature_sums sums) {
    i64 at = parameter_offset(args, index);
    return step == STEP_MEASURE ? feature_measured(&args.call, at, sums)
                                : feature_with_gradients(&args.call, at, before, sums);
}

/* The feature as an earlier launch or the caller left it. */
DEVICE feature feature_known(const norm_args &args, i64 index) {
    return args.are_settled ? args.settled[index] : feature_stored(&args.call, parameter_offset(args, index));
}

DEVICE void add_sums(feature_sums &to, feature_sums more) { to.first += more.first, to.second += more.second; }

/* A tree over lanes that are `step` apart in shared memory, for `count` sums that are `pitch` apart. Lane 0 gets the
 * totals, and the whole block can read them. */
DEVICE void add_lanes(feature_sums *mine, int lane, int lanes, int step, int count, int pitch) {
    block_barrier();
    for (int half = lanes / 2; half; half /= 2) {
        for (int j = 0; lane < half && j < count; j++) add_sums(mine[j * pitch], mine[j * pitch + half * step]);
        block_barrier();
    }
}
