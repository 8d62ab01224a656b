/* vec.h's port to AVX-512 (F, BW, DQ and VL). */
#pragma once

#include <immintrin.h>

enum { LANES = 16, VEC_REGISTERS = 32 };

typedef float vec __attribute__((vector_size(64)));
typedef i32 ivec __attribute__((vector_size(64)));
typedef u32 uvec __attribute__((vector_size(64)));
typedef u16 hvec __attribute__((vector_size(32)));
typedef __mmask16 vmask;

INLINE vec vec_splat(float x) { return _mm512_set1_ps(x); }
INLINE vec vec_fma(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vec vec_sqrt(vec v) { return _mm512_sqrt_ps(v); }
INLINE vec vec_min(vec a, vec b) { return _mm512_min_ps(a, b); }
INLINE vec vec_max(vec a, vec b) { return _mm512_max_ps(a, b); }

INLINE uvec uvec_multiply_evens(uvec a, uvec b) { return (uvec)_mm512_mul_epu32((__m512i)a, (__m512i)b); }

INLINE vmask vec_less(vec a, vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
INLINE vmask vec_less_equal(vec a, vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ); }
INLINE vmask vec_equal(vec a, vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ); }
INLINE vec vec_select(vmask mask, vec yes, vec no) { return _mm512_mask_blend_ps(mask, no, yes); }
INLINE u32 vec_lanes(vmask mask) { return mask; }
INLINE bool vec_any(vmask mask) { return mask != 0; }

INLINE float vec_sum(vec v) { return _mm512_reduce_add_ps(v); }
INLINE float vec_largest(vec v) { return _mm512_reduce_max_ps(v); }

/* Lanes 0 to 15 are a's and 16 to 31 are b's. */
INLINE vec avx512_pick(vec a, vec b, ivec lanes) { return _mm512_permutex2var_ps(a, (__m512i)lanes, b); }
#define AVX512_ZIP ((ivec){0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23})
#define AVX512_EVENS ((ivec){0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30})

INLINE vec vec_zip_low(vec a, vec b) { return avx512_pick(a, b, AVX512_ZIP); }
INLINE vec vec_zip_high(vec a, vec b) { return avx512_pick(a, b, AVX512_ZIP + 8); }
INLINE vec vec_evens(vec a, vec b) { return avx512_pick(a, b, AVX512_EVENS); }
INLINE vec vec_odds(vec a, vec b) { return avx512_pick(a, b, AVX512_EVENS + 1); }

/* A perfect shuffle rotates the bits of an element's place by one, so four of them swap its row and column. */
INLINE void vec_transpose(vec rows[LANES]) {
    UNROLL
    for (int round = 0; round < 4; round++) {
        vec was[LANES];
        UNROLL
        for (int i = 0; i < LANES; i++) was[i] = rows[i];
        UNROLL
        for (int i = 0; i < LANES; i += 2) {
            rows[i] = vec_zip_low(was[i / 2], was[i / 2 + 8]);
            rows[i + 1] = vec_zip_high(was[i / 2], was[i / 2 + 8]);
        }
    }
}

INLINE vmask avx512_first(i64 n) { return (vmask)((1u << max_of(0, min_of(n, LANES))) - 1); }
/* A mask costs next to nothing, so it is left out only where that needs no branch. */
#define AVX512_WHOLE(n) (__builtin_constant_p(n) && (n) >= LANES)

INLINE vec vec_load_n(const float *from, i64 n) {
    return AVX512_WHOLE(n) ? _mm512_loadu_ps(from) : _mm512_maskz_loadu_ps(avx512_first(n), from);
}

INLINE void vec_store_n(float *to, vec v, i64 n) {
    if (AVX512_WHOLE(n)) _mm512_storeu_ps(to, v);
    else _mm512_mask_storeu_ps(to, avx512_first(n), v);
}

INLINE hvec hvec_load_n(const u16 *from, i64 n) {
    return (hvec)(AVX512_WHOLE(n) ? _mm256_loadu_si256((const __m256i_u *)from)
                                  : _mm256_maskz_loadu_epi16(avx512_first(n), from));
}

INLINE void hvec_store_n(u16 *to, hvec h, i64 n) {
    if (AVX512_WHOLE(n)) _mm256_storeu_si256((__m256i_u *)to, (__m256i)h);
    else _mm256_mask_storeu_epi16(to, avx512_first(n), (__m256i)h);
}

INLINE ivec ivec_load_i8_n(const i8 *from, i64 n) {
    return (ivec)_mm512_cvtepi8_epi32(_mm_maskz_loadu_epi8(avx512_first(n), from));
}

INLINE vec vec_from_f16(hvec h) { return _mm512_cvtph_ps((__m256i)h); }
INLINE hvec vec_to_f16(vec v) { return (hvec)_mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT); }
INLINE uvec hvec_widen(hvec h) { return (uvec)_mm512_cvtepu16_epi32((__m256i)h); }
INLINE hvec hvec_narrow(uvec v) { return (hvec)_mm512_cvtepi32_epi16((__m512i)v); }
