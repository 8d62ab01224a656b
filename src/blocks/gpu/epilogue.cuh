/* From sums to stored outputs, with one rounding. The prefix comes from epilogue_prefix, and also defines `index_t`. */
#pragma once

#include "blocks/gpu/common.cuh"
#include "blocks/gpu/epilogue_args.h"
#include "blocks/gpu/function.cuh"

/* Where a run of outputs starts in each tensor, and how the bias moves along the run. */
struct epilogue_place {
    index_t out, residual, bias, bias_step;
};

/* Finishes `count` sums (a constant, up to 8) that are aligned neighbours in the output and in the residual. */
template <typename sum>
DEVICE void epilogue_store(const epilogue_args &e, epilogue_place at, const sum *sums, int count) {
    out_type *out = (out_type *)e.out + at.out;
#if OUT_IS_INTEGER
    u32 words[8];
    if (e.beta != 0) load_words(words, out, 4 * count);
    UNROLL
    for (int i = 0; i < count; i++) {
        i32 value = (i32)sums[i];
        if (e.alpha != 1 || e.beta != 0) { /* f32 would drop low bits */
            double blend = (double)e.alpha * value + (e.beta != 0 ? (double)e.beta * (i32)words[i] : 0);
            value = blend != blend ? 0 : (i32)rint(fmin(fmax(blend, -2147483648.0), 2147483647.0));
        }
        words[i] = value;
    }
    store_words(out, words, 4 * count);
#else
    float values[8], other[8];
    UNROLL
    for (int i = 0; i < count; i++) values[i] = e.alpha * (float)sums[i];
    if (e.beta != 0) {
        load_f32(other, out, count);
        UNROLL
        for (int i = 0; i < count; i++) values[i] += e.beta * other[i];
    }
    if (HAS_RESIDUAL) load_f32(other, (const out_type *)e.residual + at.residual, count);
    UNROLL
    for (int i = 0; i < count; i++) {
        if (HAS_BIAS) values[i] += to_f32(((const bias_type *)e.bias)[at.bias + i * at.bias_step]);
        if (HAS_RESIDUAL) values[i] += e.gamma * other[i];
        values[i] = function_value(FUNCTION, e.function, values[i]);
    }
    store_f32(out, values, count);
#endif
}
