/* Activation functions of vectors: the formulas of blocks/function.c, in f32.
 *
 * `type` is the output's. With a constant mode vec_function is that mode's few instructions. With any other it is a
 * lot of code, so an epilogue stores its sums to a small array and calls function_apply on that. */
#pragma once

#include "blocks/cpu/vecmath.h"
#include "blocks/function.h"
#include "blocks/gpu/function_args.h"

/* values[i] = f(values[i]), for any count. */
void FN(function_apply)(const kiln_function *f, u32 type, float *values, i64 count);

INLINE vec vec_relu(vec x) { return vec_max(vec_zero(), x); }
/* `above` where x > 0, and `below` elsewhere, NaN included. */
INLINE vec vec_by_sign(vec x, vec above, vec below) { return vec_select(vec_less(vec_zero(), x), above, below); }
INLINE vec vec_gated(vec x, vec gate) { return vec_max(vec_splat(-GATE_LIMIT), x) * gate; }
INLINE vec gelu_argument(vec x) { return x * vec_polynomial(x * x, GELU_LINEAR, GELU_CUBIC); }

/* e^(-x^2 / 2) */
INLINE vec vec_bell(vec x) { return vec_exp2(x * x * (float)(-M_LOG2E / 2)); }

/* The standard normal distribution, given vec_bell(x). */
INLINE vec vec_normal_cdf(vec x, vec bell) {
    vec tail = 0.5f * vec_erfc_scaled(vec_abs(x) * (float)M_SQRT1_2) * bell;
    return vec_by_sign(x, 1 - tail, tail);
}

/* (a + b x)^exponent above the cut-off, and 0 elsewhere. */
INLINE vec vec_cut_power(kiln_function f, u32 type, vec x, float exponent) {
    vec base = vec_fma(x, vec_splat(f.b), vec_splat(f.a));
    /* An infinite base gets a huge but finite logarithm, so that its power 0 is 1. */
    vec log = vec_select(vec_less(base, vec_splat(INFINITY)), vec_log_normal(base), vec_min(vec_splat(1e30f), base));
    vec power = vec_exp2(log * (exponent * (float)M_LOG2E));
    return vec_select(vec_less_equal(base, vec_splat(power_cutoff(type))), vec_zero(), power);
}

INLINE vec vec_function(kiln_function f, u32 type, vec x) {
    switch ((kiln_function_mode)f.mode) {
    case KILN_IDENTITY: break;
    case KILN_SIGMOID: return vec_sigmoid(x);
    case KILN_SCALED_TANH: return f.b * vec_tanh(f.a * x);
    case KILN_RELU: return vec_relu(x);
    case KILN_SOFTPLUS: return vec_relu(x) + vec_log1p_unit(vec_exp(-vec_abs(x)));
    case KILN_ABS: return vec_abs(x);
    case KILN_POWER: return vec_cut_power(f, type, x, f.c);
    case KILN_CLIPPED_RELU: return vec_min(vec_splat(f.a), vec_relu(x));
    case KILN_LEAKY_RELU: return vec_by_sign(x, x, f.a * x);
    case KILN_ELU: return vec_by_sign(x, x, f.a * vec_expm1(x));
    case KILN_CLAMP: return vec_clamp(x, f.a, f.b);
    case KILN_GELU: return vec_gated(x, vec_normal_cdf(x, vec_bell(x)));
    case KILN_GELU_TANH: return vec_gated(x, vec_sigmoid(gelu_argument(x)));
    case KILN_SILU: return vec_gated(x, vec_sigmoid(x));
    case KILN_TANH: return vec_tanh(x);
    }
    return x;
}
