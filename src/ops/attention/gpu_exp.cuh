/* Exponentials taken relative to a maximum. */
#pragma once

#include "blocks/gpu/common.cuh"

#define LOG2_E 1.44269504f
#define LN_2 0.693147181f
#define INFINITE f32_from_bits(0x7f800000)

DEVICE float fast_exp(float x) { return fast_exp2(x * LOG2_E); }
DEVICE float fast_log(float x) { return fast_log2(x) * LN_2; }

/* What to subtract from numbers whose maximum is `top`: minus infinity from itself would be NaN. */
DEVICE float base_of(float top) { return top == -INFINITE ? 0 : top; }
/* An empty row has a sum of 0, and gives zeros. */
DEVICE float share_of(float sum) { return sum == 0 ? 0 : fast_reciprocal(sum); }
