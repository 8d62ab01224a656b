/* Activation functions in f32: the formulas of blocks/function.c.
 *
 * To keep up with memory in f16, an element may cost about 25 instructions, 3 of them on the special-function unit.
 * So all is built on the prelude's three approximations. Where a difference of them would cancel, near 0, a minimax
 * polynomial takes over. Comparisons are written so that NaN takes the branch that keeps it. */
#pragma once

#include "blocks/gpu/function_args.h"

/* kiln_function_mode, whose header a kernel cannot include. */
enum {
    KILN_IDENTITY,
    KILN_SIGMOID,
    KILN_SCALED_TANH,
    KILN_RELU,
    KILN_SOFTPLUS,
    KILN_ABS,
    KILN_POWER,
    KILN_CLIPPED_RELU,
    KILN_LEAKY_RELU,
    KILN_ELU,
    KILN_CLAMP,
    KILN_GELU,
    KILN_GELU_TANH,
    KILN_SILU,
    KILN_TANH
};

#define LOG2_E 1.44269504f
#define LN_2 0.693147181f

DEVICE float at_least(float low, float x) { return x < low ? low : x; }
DEVICE float at_most(float high, float x) { return x > high ? high : x; }

/* The sigmoid of x ln 2. */
DEVICE float sigmoid_base2(float x) { return fast_reciprocal(1 + fast_exp2(-x)); }

DEVICE float function_tanh(float x) {
    float s = x * x, near = fmaf(x * s, fmaf(s, fmaf(s, -0.0478118397f, 0.132780224f), -0.333319008f), x);
    float far = fmaf(-2, sigmoid_base2(-2 * LOG2_E * x), 1);
    return fabsf(x) < 0.4f ? near : far;
}

DEVICE float function_expm1(float x) {
    float tail = fmaf(x, fmaf(x, fmaf(x, 0.00835353322f, 0.0417749807f), 0.16666618f), 0.499998331f);
    float near = fmaf(x * x, tail, x), far = fast_exp2(LOG2_E * x) - 1;
    return fabsf(x) < 0.25f ? near : far;
}

DEVICE float function_softplus(float x) {
    float e = fast_exp2(-LOG2_E * fabsf(x));
    float tail = fmaf(e, fmaf(e, fmaf(e, 0.125774041f, -0.236128271f), 0.332255572f), -0.499973476f);
    float near = fmaf(e * e, tail, e), far = LN_2 * fast_log2(1 + e);
    return fmaxf(x, 0) + (e < 0.25f ? near : far);
}

/* (a + b x)^exponent above the cut-off, and 0 elsewhere. An infinite base gets a huge but finite logarithm, so that its
 * power 0 is 1. */
DEVICE float cut_power(const function_args &f, float x, float exponent) {
    float base = fmaf(f.b, x, f.a), power = fast_exp2(exponent * at_most(1e30f, fast_log2(base)));
    return base <= f.cutoff ? 0 : power;
}

/* e^(-x^2 / 2) */
DEVICE float bell(float x) { return fast_exp2(-LOG2_E / 2 * x * x); }

/* The chance that a standard normal variable exceeds x >= 0, divided by bell(x). Within 1.3e-6 while that is not 0. */
DEVICE float normal_tail_scaled(float x) {
    float t = fast_reciprocal(fmaf(x, 0.2f, 1));
    float high = fmaf(t, fmaf(t, fmaf(t, 0.279093862f, -0.386824399f), 0.44693619f), -0.123183154f);
    return t * fmaf(t, fmaf(t, fmaf(t, high, 0.132535368f), 0.0710926056f), 0.0803501382f);
}

DEVICE float function_gelu(float x) {
    float size = fminf(fabsf(x), GATE_LIMIT);
    return fmaf(-size * normal_tail_scaled(size), bell(x), fmaxf(x, 0));
}

/* KILN_GELU_TANH's gate is sigmoid_base2 of this. */
DEVICE float gelu_argument(float x) { return x * fmaf(x * x, LOG2_E * GELU_CUBIC, LOG2_E * GELU_LINEAR); }

/* `mode` is a constant. */
DEVICE float function_value(int mode, const function_args &f, float x) {
    switch (mode) {
    case KILN_SIGMOID: return sigmoid_base2(LOG2_E * x);
    case KILN_SCALED_TANH: return f.b * function_tanh(f.a * x);
    case KILN_RELU: return at_least(0, x);
    case KILN_SOFTPLUS: return function_softplus(x);
    case KILN_ABS: return fabsf(x);
    case KILN_POWER: return cut_power(f, x, f.c);
    case KILN_CLIPPED_RELU: return at_most(f.a, at_least(0, x));
    case KILN_LEAKY_RELU: return x > 0 ? x : f.a * x;
    case KILN_ELU: {
        float below = f.a * function_expm1(x);
        return x > 0 ? x : below;
    }
    case KILN_CLAMP: return at_least(f.a, at_most(f.b, x));
    case KILN_GELU: return function_gelu(x);
    case KILN_GELU_TANH: return fmaxf(x, -GATE_LIMIT) * sigmoid_base2(gelu_argument(x));
    case KILN_SILU: return fmaxf(x, -GATE_LIMIT) * sigmoid_base2(LOG2_E * x);
    case KILN_TANH: return function_tanh(x);
    default: return x;
    }
}
