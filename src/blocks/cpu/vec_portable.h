/* vec.h's port to any machine: 128-bit vectors, for which the compiler finds the instructions. */
#pragma once

enum { LANES = 4, VEC_REGISTERS = 16 };

#include "blocks/cpu/vec_four.h"

INLINE uvec uvec_multiply_evens(uvec a, uvec b) {
    u64 low = (u64)a[0] * b[0], high = (u64)a[2] * b[2];
    return (uvec){(u32)low, (u32)(low >> 32), (u32)high, (u32)(high >> 32)};
}

INLINE vec vec_select(vmask mask, vec yes, vec no) { return (vec)((mask & (ivec)yes) | (~mask & (ivec)no)); }
INLINE u32 vec_lanes(vmask mask) { return (u32)((mask[0] & 1) | (mask[1] & 2) | (mask[2] & 4) | (mask[3] & 8)); }
INLINE bool vec_any(vmask mask) { return mask[0] | mask[1] | mask[2] | mask[3]; }

INLINE vec vec_fma(vec a, vec b, vec c) { return a * b + c; }
INLINE vec vec_min(vec a, vec b) { return vec_select(a < b, a, b); }
INLINE vec vec_max(vec a, vec b) { return vec_select(a > b, a, b); }

INLINE vec vec_sqrt(vec v) {
    UNROLL
    for (int i = 0; i < LANES; i++) v[i] = __builtin_sqrtf(v[i]);
    return v;
}

INLINE float vec_sum(vec v) { return (v[0] + v[2]) + (v[1] + v[3]); }

INLINE float vec_largest(vec v) {
    vec two = vec_max(vec_evens(v, v), vec_odds(v, v));
    return two[0] > two[1] ? two[0] : two[1];
}

/* These two are f16_to_f32 and f16_from_f32 with selections for branches. */
INLINE vec vec_from_f16(hvec h) {
    uvec bits = hvec_widen(h);
    ivec rest = (ivec)(bits & 0x7fff), normal = (rest << 13) + 0x38000000 + ((rest >= 0x7c00) & 0x38000000);
    vec size = vec_select(rest < 0x400, __builtin_convertvector(rest, vec) * 0x1p-24f, (vec)normal);
    return (vec)((bits & 0x8000) << 16 | (uvec)size);
}

INLINE hvec vec_to_f16(vec v) {
    uvec rest = (uvec)v & 0x7fffffff, normal = (rest - 0x38000000 + 0xfff + (rest >> 13 & 1)) >> 13;
    vec size = (vec)rest;
    uvec subnormal = (uvec)(size + 0.5f) - f32_bits(0.5f), beyond = 0x7c00 | ((uvec)(rest > 0x7f800000) & 0x200);
    vec bits = vec_select(size < 0x1p-14f, (vec)subnormal, vec_select(size < 65520.0f, (vec)normal, (vec)beyond));
    return hvec_narrow(((uvec)v >> 16 & 0x8000) | (uvec)bits);
}
