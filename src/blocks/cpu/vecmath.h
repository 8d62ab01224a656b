/* Elementary functions of vectors. Each keeps NaN, has the right limit at either infinity, and is within 4e-7 of the
 * true value, relatively, unless it says otherwise. The polynomials are minimax fits on the ranges named.
 *
 * An exponential below 2^-125.5 comes out as 0: subnormal results would cost many processors a hundred cycles. */
#pragma once

#include "blocks/cpu/vec.h"
#include <math.h>

INLINE vec vec_horner(vec x, const float *terms, int count) {
    vec sum = vec_splat(terms[count - 1]);
    UNROLL
    for (int i = count - 2; i >= 0; i--) sum = vec_fma(sum, x, vec_splat(terms[i]));
    return sum;
}

/* The constant term comes first. */
#define vec_polynomial(x, ...) vec_horner(x, (const float[]){__VA_ARGS__}, COUNT(((const float[]){__VA_ARGS__})))

/* Adding this to a small number rounds it to an integer n, and leaves the exponent field of 2^(n-1) in the low bits.
 * Building half of 2^n lets n run from -126, where that is 0, to 128, where a product with it may just be finite. */
#define EXP_ROUNDER (0x1.8p23f + 126)
INLINE vec exp_half_scale(vec rounded) { return (vec)((uvec)rounded << 23); }

/* ln 2, in a part whose product with any exponent is exact, and the rest. */
#define LN2_HIGH 0x1.63p-1f
#define LN2_LOW ((float)(M_LN2 - LN2_HIGH))

/* 2^(n + r), for |r| <= 1/2. */
INLINE vec exp2_join(vec rounded_n, vec r) {
    vec twice = vec_polynomial(r, 2, 1.38629401f, 0.480444849f, 0.111014672f, 0.019343026f, 0.00265294476f);
    return twice * exp_half_scale(rounded_n);
}

INLINE vec vec_exp2(vec x) {
    x = vec_clamp(x, -126, 128);
    vec rounded = x + EXP_ROUNDER;
    return exp2_join(rounded, x - (rounded - EXP_ROUNDER));
}

/* e^x as a softmax's weight, for x up to 88.8 only, and within 4e-7 + 1e-7 |x|. It is 0 below e^-64, so that its
 * products with ordinary numbers are not subnormal either. */
INLINE vec vec_exp_weight(vec x) {
    vec log2e = vec_splat((float)M_LOG2E), rounded = vec_fma(x, log2e, vec_splat(EXP_ROUNDER));
    vec weight = exp2_join(rounded, vec_fma(x, log2e, EXP_ROUNDER - rounded));
    return vec_select(vec_less(x, vec_splat(-64)), vec_zero(), weight);
}

/* e^x = 2 half_scale (1 + excess) */
typedef struct {
    vec half_scale, excess;
} exp_parts;

INLINE exp_parts exp_split(vec x) {
    x = vec_clamp(x, -87.3f, 88.8f);
    vec rounded = vec_fma(x, vec_splat((float)M_LOG2E), vec_splat(EXP_ROUNDER)), n = rounded - EXP_ROUNDER;
    vec r = vec_fma(n, vec_splat(-LN2_LOW), vec_fma(n, vec_splat(-LN2_HIGH), x)); /* |r| <= ln 2 / 2 */
    vec tail = vec_polynomial(r, 0.49999997f, 0.166665435f, 0.0416672006f, 0.00836658012f, 0.00138825073f);
    return (exp_parts){exp_half_scale(rounded), vec_fma(tail, r * r, r)};
}

INLINE vec vec_exp(vec x) {
    exp_parts e = exp_split(x);
    return vec_fma(e.excess, vec_splat(2), vec_splat(2)) * e.half_scale;
}

INLINE vec vec_expm1(vec x) {
    exp_parts e = exp_split(x);
    return 2 * vec_fma(e.half_scale, e.excess, e.half_scale - 0.5f);
}

/* ln(2^n (1 + f)), for 1 + f between the square roots of 1/2 and 2. */
INLINE vec log_join(vec n, vec f) {
    vec tail = vec_polynomial(f, -0.499999911f, 0.333339512f, -0.250017554f, 0.199620709f, -0.165705144f, 0.149179891f,
                              -0.143074825f, 0.0873475075f);
    return vec_fma(n, vec_splat((float)M_LN2), vec_fma(tail, f * f, f));
}

/* The power of two nearest to a positive normal x, as an integer in the exponent field. */
INLINE uvec log_exponent(vec x) { return ((uvec)x - f32_bits((float)M_SQRT1_2)) & 0xff800000u; }

/* For positive normal finite x only. */
INLINE vec vec_log_normal(vec x) {
    uvec n = log_exponent(x);
    return log_join(vec_from_ivec((ivec)n >> 23), (vec)((uvec)x - n) - 1);
}

INLINE vec vec_log(vec x) {
    vmask subnormal = vec_less(x, vec_splat(0x1p-126f));
    vec usual = vec_log_normal(vec_select(subnormal, x * 0x1p23f, x));
    usual = vec_select(subnormal, usual - (float)(23 * M_LN2), usual);
    vec edge = vec_select(vec_equal(x, vec_zero()), vec_splat(-INFINITY), vec_splat(NAN));
    return vec_select(vec_less_equal(x, vec_zero()), edge, vec_select(vec_less(x, vec_splat(INFINITY)), usual, x));
}

/* For x from 0 to 1 only. It never forms 1 + x, which would round a tiny x away. */
INLINE vec vec_log1p_unit(vec x) {
    vmask low = vec_less(x, vec_splat((float)(M_SQRT2 - 1)));
    return log_join(vec_select(low, vec_zero(), vec_splat(1)), vec_select(low, x, (x - 1) * 0.5f));
}

INLINE vec vec_sigmoid(vec x) { return 1 / (1 + vec_exp(-x)); }

INLINE vec vec_tanh(vec x) {
    vec less = vec_expm1(-2 * vec_abs(x));
    return vec_times_sign(vec_abs(less / (less + 2)), x);
}

/* erfc(x) e^(x^2), for x from 0 to 9.4, where erfc leaves the range of f32. Within 1e-6. */
INLINE vec vec_erfc_scaled(vec x) {
    vec t = 1 / vec_fma(x, vec_splat(0.35f), vec_splat(1));
    return t * vec_polynomial(t, 0.197281763f, 0.200253621f, 0.168613881f, 0.211098701f, 0.0575915277f, 0.0984504968f,
                              0.136478558f, -0.069768928f);
}
