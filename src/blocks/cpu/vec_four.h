/* What the ports with four lanes share: all for which the compiler finds the best instructions by itself. */
#pragma once

typedef float vec __attribute__((vector_size(16)));
typedef i32 ivec __attribute__((vector_size(16)));
typedef u32 uvec __attribute__((vector_size(16)));
typedef u16 hvec __attribute__((vector_size(8)));
typedef ivec vmask;

INLINE vec vec_splat(float x) { return (vec){x, x, x, x}; }

INLINE vmask vec_less(vec a, vec b) { return a < b; }
INLINE vmask vec_less_equal(vec a, vec b) { return a <= b; }
INLINE vmask vec_equal(vec a, vec b) { return a == b; }

INLINE vec vec_zip_low(vec a, vec b) { return (vec){a[0], b[0], a[1], b[1]}; }
INLINE vec vec_zip_high(vec a, vec b) { return (vec){a[2], b[2], a[3], b[3]}; }
INLINE vec vec_evens(vec a, vec b) { return (vec){a[0], a[2], b[0], b[2]}; }
INLINE vec vec_odds(vec a, vec b) { return (vec){a[1], a[3], b[1], b[3]}; }

INLINE void vec_transpose(vec rows[LANES]) {
    vec low_02 = vec_zip_low(rows[0], rows[2]), low_13 = vec_zip_low(rows[1], rows[3]);
    vec high_02 = vec_zip_high(rows[0], rows[2]), high_13 = vec_zip_high(rows[1], rows[3]);
    rows[0] = vec_zip_low(low_02, low_13);
    rows[1] = vec_zip_high(low_02, low_13);
    rows[2] = vec_zip_low(high_02, high_13);
    rows[3] = vec_zip_high(high_02, high_13);
}

INLINE vec vec_load_n(const float *from, i64 n) {
    if (n < LANES) return (vec){n > 0 ? from[0] : 0, n > 1 ? from[1] : 0, n > 2 ? from[2] : 0, 0};
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void vec_store_n(float *to, vec v, i64 n) {
    if (n >= LANES) {
        memcpy(to, &v, sizeof v);
        return;
    }
    UNROLL
    for (int i = 0; i < LANES - 1; i++)
        if (i < n) to[i] = v[i];
}

INLINE hvec hvec_load_n(const u16 *from, i64 n) {
    if (n < LANES) return (hvec){n > 0 ? from[0] : 0, n > 1 ? from[1] : 0, n > 2 ? from[2] : 0, 0};
    hvec h;
    memcpy(&h, from, sizeof h);
    return h;
}

INLINE void hvec_store_n(u16 *to, hvec h, i64 n) {
    if (n >= LANES) {
        memcpy(to, &h, sizeof h);
        return;
    }
    UNROLL
    for (int i = 0; i < LANES - 1; i++)
        if (i < n) to[i] = h[i];
}

INLINE ivec ivec_load_i8_n(const i8 *from, i64 n) {
    return (ivec){n > 0 ? from[0] : 0, n > 1 ? from[1] : 0, n > 2 ? from[2] : 0, n > 3 ? from[3] : 0};
}

INLINE uvec hvec_widen(hvec h) { return __builtin_convertvector(h, uvec); }
INLINE hvec hvec_narrow(uvec v) { return __builtin_convertvector(v, hvec); }
