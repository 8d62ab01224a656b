/* vec.h's port to the NEON of aarch64. */
#pragma once

#include <arm_neon.h>

enum { LANES = 4, VEC_REGISTERS = 32 };

#include "blocks/cpu/vec_four.h"

INLINE vec vec_select(vmask mask, vec yes, vec no) { return vbslq_f32((uvec)mask, yes, no); }
INLINE u32 vec_lanes(vmask mask) { return vaddvq_u32((uvec)mask & (uvec){1, 2, 4, 8}); }
INLINE bool vec_any(vmask mask) { return vmaxvq_u32((uvec)mask) != 0; }

INLINE vec vec_fma(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
INLINE vec vec_sqrt(vec v) { return vsqrtq_f32(v); }
/* NEON's own minimum and maximum keep a NaN from either side, or from neither. */
INLINE vec vec_min(vec a, vec b) { return vec_select(a < b, a, b); }
INLINE vec vec_max(vec a, vec b) { return vec_select(a > b, a, b); }

INLINE uvec uvec_multiply_evens(uvec a, uvec b) {
    return (uvec)vmull_u32(vmovn_u64((uint64x2_t)a), vmovn_u64((uint64x2_t)b));
}

INLINE float vec_sum(vec v) { return vaddvq_f32(v); }
INLINE float vec_largest(vec v) { return vmaxvq_f32(v); }

INLINE vec vec_from_f16(hvec h) { return vcvt_f32_f16((float16x4_t)h); }
INLINE hvec vec_to_f16(vec v) { return (hvec)vcvt_f16_f32(v); }
