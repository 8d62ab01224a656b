/* Vectors of the instruction set that a *.isa.c file is being compiled for.
 *
 * vec (f32), ivec (i32) and uvec (u32) are the compiler's own vectors: operators work on them, also with a scalar on
 * one side, v[i] is a lane, and a cast from one to another keeps the bits. hvec is LANES 16-bit numbers.
 * No pointer need be aligned. A function that ends in _n takes any count: it touches only the first min(n, LANES)
 * elements of memory, and loads zeros into the other lanes.
 *
 * A port is one header that defines those types, vmask, LANES, VEC_REGISTERS, and:
 *   vec_splat(x), vec_fma(a, b, c), vec_sqrt(v)      a b + c is rounded once where the machine can
 *   vec_min(a, b), vec_max(a, b)                     b if either is NaN: put the data second, and its NaN is kept
 *   vec_less(a, b), vec_less_equal, vec_equal        a vmask, false for NaN; masks combine with & and |
 *   vec_select(mask, yes, no), vec_any(mask)
 *   vec_lanes(mask)                                  a bit for each lane that is true
 *   uvec_multiply_evens(a, b)                        the 64-bit products of the even lanes, low halves first
 *   vec_sum(v), vec_largest(v)                       over the lanes, in a fixed order
 *   vec_zip_low(a, b), vec_zip_high(a, b)            a0 b0 a1 b1 ..., from the first or the second halves
 *   vec_evens(a, b), vec_odds(a, b)                  the reverse: every other lane of a, then of b
 *   vec_transpose(rows)                              LANES x LANES, in place
 *   vec_load_n, vec_store_n, hvec_load_n, hvec_store_n, ivec_load_i8_n
 *   vec_from_f16, vec_to_f16, hvec_widen, hvec_narrow */
#pragma once

#include "blocks/cpu/isa.h"
#include "core/number.h"

/* For functions whose constant arguments must fold away. */
#define INLINE static inline __attribute__((always_inline))
/* Before a loop of constant length over an array that should live in registers. */
#ifdef __SANITIZE_ADDRESS__ /* whose checks keep it in memory anyway */
#define UNROLL
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif

#if defined(__AVX512BW__)
#include "blocks/cpu/vec_avx512.h"
#elif defined(__AVX2__)
#include "blocks/cpu/vec_avx2.h"
#elif defined(WITH_NEON)
#include "blocks/cpu/vec_neon.h"
#else
#include "blocks/cpu/vec_portable.h"
#endif

INLINE vec vec_zero(void) { return vec_splat(0); }
INLINE vec vec_load(const float *from) { return vec_load_n(from, LANES); }
INLINE void vec_store(float *to, vec v) { vec_store_n(to, v, LANES); }

INLINE vec vec_from_ivec(ivec v) { return __builtin_convertvector(v, vec); }
INLINE vec vec_abs(vec v) { return (vec)((uvec)v & 0x7fffffffu); }
/* v, negated where `sign` has its sign bit set. */
INLINE vec vec_times_sign(vec v, vec sign) { return (vec)((uvec)v ^ ((uvec)sign & 0x80000000u)); }
/* Keeps NaN. */
INLINE vec vec_clamp(vec v, float low, float high) { return vec_max(vec_splat(low), vec_min(vec_splat(high), v)); }
INLINE vmask vec_is_number(vec v) { return vec_equal(v, v); }
INLINE vmask vec_is_nan(vec v) { return (vmask)~vec_is_number(v); }

/* 0, 1, 2, ... */
INLINE vec vec_iota(void) {
    static const float lanes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return vec_load(lanes);
}

/* True in the first n lanes. */
INLINE vmask vec_first(i64 n) { return vec_less(vec_iota(), vec_splat((float)n)); }

/* Lane i is the sum of the lanes of v[i]. Spoils v. */
INLINE vec vec_sum_each(vec v[LANES]) {
    UNROLL
    for (int left = LANES / 2; left; left /= 2) {
        UNROLL
        for (int i = 0; i < left; i++) v[i] = vec_evens(v[2 * i], v[2 * i + 1]) + vec_odds(v[2 * i], v[2 * i + 1]);
    }
    return v[0];
}

INLINE vec vec_from_bf16(hvec h) { return (vec)(hvec_widen(h) << 16); }

/* Rounds to nearest even, as vec_to_f16 does. */
INLINE hvec vec_to_bf16(vec v) {
    uvec bits = (uvec)v, rounded = bits + 0x7fff + (bits >> 16 & 1), quiet_nan = bits | 0x400000;
    return hvec_narrow((uvec)vec_select(vec_is_number(v), (vec)rounded, (vec)quiet_nan) >> 16);
}

/* ---- Elements of another type, from base[index] on. The choice of type costs nothing if it is a constant. ---- */

/* From f32, f16, bf16, i8 or i32. */
INLINE vec vec_load_as_n(u32 type, const void *base, i64 index, i64 n) {
    switch (type) {
    case KILN_F16: return vec_from_f16(hvec_load_n((const u16 *)base + index, n));
    case KILN_BF16: return vec_from_bf16(hvec_load_n((const u16 *)base + index, n));
    case KILN_I8: return vec_from_ivec(ivec_load_i8_n((const i8 *)base + index, n));
    case KILN_I32: return vec_from_ivec((ivec)vec_load_n((const float *)base + index, n));
    default: return vec_load_n((const float *)base + index, n);
    }
}

/* To f32, f16 or bf16. */
INLINE void vec_store_as_n(u32 type, void *base, i64 index, vec v, i64 n) {
    switch (type) {
    case KILN_F16: hvec_store_n((u16 *)base + index, vec_to_f16(v), n); break;
    case KILN_BF16: hvec_store_n((u16 *)base + index, vec_to_bf16(v), n); break;
    default: vec_store_n((float *)base + index, v, n);
    }
}

INLINE vec vec_load_as(u32 type, const void *base, i64 index) { return vec_load_as_n(type, base, index, LANES); }
INLINE void vec_store_as(u32 type, void *base, i64 index, vec v) { vec_store_as_n(type, base, index, v, LANES); }

/* One element of f32, f16 or bf16. */
INLINE float scalar_load_as(u32 type, const void *base, i64 index) {
    if (type == KILN_F32) return ((const float *)base)[index];
    u16 bits = ((const u16 *)base)[index];
    return type == KILN_F16 ? vec_from_f16((hvec){bits})[0] : bf16_to_f32(bits);
}

INLINE void scalar_store_as(u32 type, void *base, i64 index, float x) {
    if (type == KILN_F32) ((float *)base)[index] = x;
    else ((u16 *)base)[index] = type == KILN_F16 ? vec_to_f16((vec){x})[0] : bf16_from_f32(x);
}
