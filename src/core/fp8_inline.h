/* The four FP8 encodings, one number at a time. */
#ifndef KILN_FP8_INLINE_H /* a simulated kernel gets this text twice: from its prelude, and pasted in */
#define KILN_FP8_INLINE_H

/* E4M3 has 3 mantissa bits and E5M2 has 2. An FNUZ encoding has an exponent bias one higher than OCP's, no infinity,
 * and its only NaN where minus zero would be. OCP's E5M2 is the upper half of an f16; its E4M3 has no infinity. */
typedef struct {
    int mantissa_bits;
    bool fnuz;
} fp8_format;

ANYWHERE u32 fp8_bias(fp8_format f) { return (1u << (6 - f.mantissa_bits)) - !f.fnuz; }
ANYWHERE u32 fp8_largest_code(fp8_format f) { return f.fnuz ? 0x7f : f.mantissa_bits == 3 ? 0x7e : 0x7b; }
ANYWHERE bool fp8_has_infinity(fp8_format f) { return f.mantissa_bits == 2 && !f.fnuz; }

/* This power of two has the spacing of the format's subnormals, so adding it rounds a small number to a code. */
ANYWHERE float fp8_subnormal_base(fp8_format f) {
    return f32_from_bits((127 + 24 - fp8_bias(f) - (u32)f.mantissa_bits) << 23);
}

ANYWHERE float fp8_to_f32(u32 code, fp8_format f) {
    u32 rest = code & 0x7f, bits = (rest << (23 - f.mantissa_bits)) + ((127 - fp8_bias(f)) << 23);
    float base = fp8_subnormal_base(f);
    if (!(rest >> f.mantissa_bits)) bits = f32_bits(f32_from_bits(f32_bits(base) + rest) - base);
    if (f.fnuz ? code == 0x80 : rest > fp8_largest_code(f))
        bits = fp8_has_infinity(f) && rest == 0x7c ? 0x7f800000 : 0x7fc00000;
    return f32_from_bits(bits | (code & 0x80) << 24);
}

/* Rounds to nearest even, and a finite number saturates. Infinity becomes NaN where the format has none. */
ANYWHERE u32 fp8_from_f32(float x, fp8_format f) {
    u32 sign = f32_bits(x) >> 24 & 0x80, rest = f32_bits(x) & 0x7fffffff, cut = (u32)(23 - f.mantissa_bits);
    if (rest >= 0x7f800000) return f.fnuz ? 0x80 : sign | (fp8_has_infinity(f) && rest == 0x7f800000 ? 0x7c : 0x7f);
    float base = fp8_subnormal_base(f);
    u32 code = rest < (128 - fp8_bias(f)) << 23
                   ? f32_bits(f32_from_bits(rest) + base) - f32_bits(base)
                   : (rest - ((127 - fp8_bias(f)) << 23) + (1u << (cut - 1)) - 1 + (rest >> cut & 1)) >> cut;
    if (code > fp8_largest_code(f)) code = fp8_largest_code(f);
    return f.fnuz && !code ? 0 : sign | code;
}

#endif
