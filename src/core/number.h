/* Element types, one number at a time. Conversions round to nearest even; integers and FP8 saturate. */
#pragma once

#include "core/base.h"
#include <kiln/core.h>
#include <string.h>

/* 0 for a number that is no type. */
int type_bytes(u32 type);
bool type_is_integer(u32 type);
/* The relative L2 error allowed to one pass of an operation whose output has this type. */
double type_error_bound(u32 type);
/* Where a floating-point type's range ends: the spacing of its subnormals, and the value at which it saturates, which
 * is infinity unless it is FP8. */
double type_smallest(u32 type);
double type_saturation(u32 type);

double number_load(u32 type, const void *base, i64 index);
void number_store(u32 type, void *base, i64 index, double value);

static inline u32 f32_bits(float x) {
    u32 bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline float f32_from_bits(u32 bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline float bf16_to_f32(u16 x) { return f32_from_bits((u32)x << 16); }

static inline u16 bf16_from_f32(float x) {
    u32 bits = f32_bits(x);
    return (u16)(x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float f16_to_f32(u16 x) {
    u32 sign = (u32)(x & 0x8000) << 16, rest = x & 0x7fffu;
    if (rest < 0x400) return f32_from_bits(sign | f32_bits((float)rest * 0x1p-24f));
    return f32_from_bits(sign | ((rest << 13) + (rest >= 0x7c00 ? 0x70000000 : 0x38000000)));
}

static inline u16 f16_from_f32(float x) {
    u32 sign = f32_bits(x) >> 16 & 0x8000, rest = f32_bits(x) & 0x7fffffff;
    if (rest >= f32_bits(65520.0f)) return (u16)(sign | (rest > 0x7f800000 ? 0x7e00 : 0x7c00));
    /* One half has the spacing of f16's subnormals, so adding it does the rounding. */
    if (rest < f32_bits(0x1p-14f)) return (u16)(sign | (f32_bits(f32_from_bits(rest) + 0.5f) - f32_bits(0.5f)));
    return (u16)(sign | (rest - 0x38000000 + 0xfff + (rest >> 13 & 1)) >> 13);
}

#include "core/fp8_inline.h"

static inline bool type_is_fp8(u32 type) { return type >= KILN_F8_E4M3 && type <= KILN_F8_E5M2_FNUZ; }

static inline fp8_format fp8_format_of(u32 type) {
    return (fp8_format){type == KILN_F8_E4M3 || type == KILN_F8_E4M3_FNUZ ? 3 : 2, type >= KILN_F8_E4M3_FNUZ};
}
