/* vec.h's port to AVX2 with FMA and F16C. */
#pragma once

#include <immintrin.h>

enum { LANES = 8, VEC_REGISTERS = 16 };

typedef float vec __attribute__((vector_size(32)));
typedef i32 ivec __attribute__((vector_size(32)));
typedef u32 uvec __attribute__((vector_size(32)));
typedef u16 hvec __attribute__((vector_size(16)));
typedef ivec vmask;

INLINE vec vec_splat(float x) { return _mm256_set1_ps(x); }
INLINE vec vec_fma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec vec_sqrt(vec v) { return _mm256_sqrt_ps(v); }
INLINE vec vec_min(vec a, vec b) { return _mm256_min_ps(a, b); }
INLINE vec vec_max(vec a, vec b) { return _mm256_max_ps(a, b); }

INLINE uvec uvec_multiply_evens(uvec a, uvec b) { return (uvec)_mm256_mul_epu32((__m256i)a, (__m256i)b); }

INLINE vmask vec_less(vec a, vec b) { return (vmask)_mm256_cmp_ps(a, b, _CMP_LT_OQ); }
INLINE vmask vec_less_equal(vec a, vec b) { return (vmask)_mm256_cmp_ps(a, b, _CMP_LE_OQ); }
INLINE vmask vec_equal(vec a, vec b) { return (vmask)_mm256_cmp_ps(a, b, _CMP_EQ_OQ); }
INLINE vec vec_select(vmask mask, vec yes, vec no) { return _mm256_blendv_ps(no, yes, (vec)mask); }
INLINE u32 vec_lanes(vmask mask) { return (u32)_mm256_movemask_ps((vec)mask); }
INLINE bool vec_any(vmask mask) { return _mm256_movemask_ps((vec)mask) != 0; }

INLINE float vec_sum(vec v) {
    __m128 four = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1), two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

INLINE float vec_largest(vec v) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_max_ss(two, _mm_movehdup_ps(two))[0];
}

/* Most shuffles stay inside each 128-bit half; these three cross it. */
INLINE vec avx2_low_halves(vec a, vec b) { return _mm256_permute2f128_ps(a, b, 0x20); }
INLINE vec avx2_high_halves(vec a, vec b) { return _mm256_permute2f128_ps(a, b, 0x31); }
INLINE vec avx2_swap_middle(vec v) { return (vec)_mm256_permute4x64_pd((__m256d)v, 0xd8); }

INLINE vec vec_zip_low(vec a, vec b) { return avx2_low_halves(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b)); }
INLINE vec vec_zip_high(vec a, vec b) { return avx2_high_halves(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b)); }
INLINE vec vec_evens(vec a, vec b) { return avx2_swap_middle(_mm256_shuffle_ps(a, b, 0x88)); }
INLINE vec vec_odds(vec a, vec b) { return avx2_swap_middle(_mm256_shuffle_ps(a, b, 0xdd)); }

/* Transposes the four 4 x 4 quarters, then swaps the two off the diagonal. */
INLINE void vec_transpose(vec rows[LANES]) {
    vec quarters[LANES];
    UNROLL
    for (int i = 0; i < LANES; i += 4) {
        vec low_02 = _mm256_unpacklo_ps(rows[i], rows[i + 2]), low_13 = _mm256_unpacklo_ps(rows[i + 1], rows[i + 3]);
        vec high_02 = _mm256_unpackhi_ps(rows[i], rows[i + 2]), high_13 = _mm256_unpackhi_ps(rows[i + 1], rows[i + 3]);
        quarters[i] = _mm256_unpacklo_ps(low_02, low_13);
        quarters[i + 1] = _mm256_unpackhi_ps(low_02, low_13);
        quarters[i + 2] = _mm256_unpacklo_ps(high_02, high_13);
        quarters[i + 3] = _mm256_unpackhi_ps(high_02, high_13);
    }
    UNROLL
    for (int i = 0; i < 4; i++) {
        rows[i] = avx2_low_halves(quarters[i], quarters[i + 4]);
        rows[i + 4] = avx2_high_halves(quarters[i], quarters[i + 4]);
    }
}

INLINE __m256i avx2_first(i64 n) { return (__m256i)((ivec){0, 1, 2, 3, 4, 5, 6, 7} < (i32)max_of(n, 0)); }

INLINE vec vec_load_n(const float *from, i64 n) {
    return n >= LANES ? _mm256_loadu_ps(from) : _mm256_maskload_ps(from, avx2_first(n));
}

INLINE void vec_store_n(float *to, vec v, i64 n) {
    if (n >= LANES) _mm256_storeu_ps(to, v);
    else _mm256_maskstore_ps(to, avx2_first(n), v);
}

/* There are masks only for 32-bit lanes, so a part moves as whole pairs and then its last element. */
INLINE hvec hvec_load_n(const u16 *from, i64 n) {
    if (n >= LANES) return (hvec)_mm_loadu_si128((const __m128i_u *)from);
    if (n <= 0) return (hvec){0};
    hvec pairs = (hvec)_mm_maskload_epi32((const int *)from, _mm256_castsi256_si128(avx2_first(n / 2)));
    return pairs | ((hvec)((hvec){1, 2, 3, 4, 5, 6, 7, 8} == (u16)n) & from[n - 1]);
}

INLINE void hvec_store_n(u16 *to, hvec h, i64 n) {
    if (n >= LANES) {
        _mm_storeu_si128((__m128i_u *)to, (__m128i)h);
    } else if (n > 0) {
        _mm_maskstore_epi32((int *)to, _mm256_castsi256_si128(avx2_first(n / 2)), (__m128i)h);
        to[n - 1] = h[n - 1];
    }
}

INLINE ivec ivec_load_i8_n(const i8 *from, i64 n) {
    u64 bytes = 0;
    if (n >= LANES) memcpy(&bytes, from, sizeof bytes);
    else
        for (i64 i = 0; i < n; i++) bytes |= (u64)(u8)from[i] << 8 * i;
    return (ivec)_mm256_cvtepi8_epi32(_mm_cvtsi64_si128((i64)bytes));
}

INLINE vec vec_from_f16(hvec h) { return _mm256_cvtph_ps((__m128i)h); }
INLINE hvec vec_to_f16(vec v) { return (hvec)_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT); }
INLINE uvec hvec_widen(hvec h) { return (uvec)_mm256_cvtepu16_epi32((__m128i)h); }

INLINE hvec hvec_narrow(uvec v) {
    return (hvec)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)v), _mm256_extracti128_si256((__m256i)v, 1));
}
