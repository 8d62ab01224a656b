#include "core/number.h"

#include <math.h>

static const struct {
    const char *name;
    int bytes;
    bool integer;
    double error_bound, smallest;
} types[] = {
    [KILN_F32] = {"f32", 4, false, 1e-5, 0x1p-149},
    [KILN_F16] = {"f16", 2, false, 1e-3, 0x1p-24},
    [KILN_BF16] = {"bf16", 2, false, 8e-3, 0x1p-133},
    [KILN_F64] = {"f64", 8, false, 1e-12, 0},
    [KILN_I8] = {"i8", 1, true},
    [KILN_I32] = {"i32", 4, true},
    [KILN_F8_E4M3] = {"e4m3", 1, false, 5e-2, 0x1p-9},
    [KILN_F8_E5M2] = {"e5m2", 1, false, 1e-1, 0x1p-16},
    [KILN_F8_E4M3_FNUZ] = {"e4m3fnuz", 1, false, 5e-2, 0x1p-10},
    [KILN_F8_E5M2_FNUZ] = {"e5m2fnuz", 1, false, 1e-1, 0x1p-17},
    [KILN_BOOL] = {"bool", 1, true},
    [KILN_I64] = {"i64", 8, true},
    [KILN_U8] = {"u8", 1, true},
    [KILN_U16] = {"u16", 2, true},
};

static u32 known(u32 type) { return type < (u32)COUNT(types) ? type : 0; }

const char *kiln_type_name(kiln_type type) { return types[known(type)].name; }
int type_bytes(u32 type) { return types[known(type)].bytes; }
bool type_is_integer(u32 type) { return types[known(type)].integer; }
double type_error_bound(u32 type) { return types[known(type)].error_bound; }
double type_smallest(u32 type) { return types[known(type)].smallest; }

double type_saturation(u32 type) {
    return type_is_fp8(type) ? fp8_to_f32(fp8_largest_code(fp8_format_of(type)), fp8_format_of(type)) : INFINITY;
}

double number_load(u32 type, const void *base, i64 index) {
    switch ((kiln_type)type) {
    case KILN_F32: return ((const float *)base)[index];
    case KILN_F16: return f16_to_f32(((const u16 *)base)[index]);
    case KILN_BF16: return bf16_to_f32(((const u16 *)base)[index]);
    case KILN_F64: return ((const double *)base)[index];
    case KILN_I8: return ((const i8 *)base)[index];
    case KILN_I32: return ((const i32 *)base)[index];
    case KILN_F8_E4M3:
    case KILN_F8_E5M2:
    case KILN_F8_E4M3_FNUZ:
    case KILN_F8_E5M2_FNUZ: return fp8_to_f32(((const u8 *)base)[index], fp8_format_of(type));
    case KILN_BOOL: return ((const u8 *)base)[index] != 0;
    case KILN_I64: return (double)((const i64 *)base)[index];
    case KILN_U8: return ((const u8 *)base)[index];
    case KILN_U16: return ((const u16 *)base)[index];
    }
    return NAN;
}

static double saturate(double value, double low, double high) {
    return isnan(value) ? 0 : fmin(fmax(nearbyint(value), low), high);
}

/* Rounds to odd: an inexact result ends in a 1 bit, so a second rounding to fewer bits never meets a false tie. */
static float narrow(double value) {
    float near = (float)value;
    if (near == value || isnan(value)) return near;
    return f32_from_bits((f32_bits(near) - (fabsf(near) > fabs(value))) | 1);
}

void number_store(u32 type, void *base, i64 index, double value) {
    switch ((kiln_type)type) {
    case KILN_F32: ((float *)base)[index] = (float)value; break;
    case KILN_F16: ((u16 *)base)[index] = f16_from_f32(narrow(value)); break;
    case KILN_BF16: ((u16 *)base)[index] = bf16_from_f32(narrow(value)); break;
    case KILN_F64: ((double *)base)[index] = value; break;
    case KILN_I8: ((i8 *)base)[index] = (i8)saturate(value, INT8_MIN, INT8_MAX); break;
    case KILN_I32: ((i32 *)base)[index] = (i32)saturate(value, INT32_MIN, INT32_MAX); break;
    case KILN_F8_E4M3:
    case KILN_F8_E5M2:
    case KILN_F8_E4M3_FNUZ:
    case KILN_F8_E5M2_FNUZ: ((u8 *)base)[index] = (u8)fp8_from_f32((float)value, fp8_format_of(type)); break;
    case KILN_BOOL: ((u8 *)base)[index] = value != 0; break;
    case KILN_I64: ((i64 *)base)[index] = (i64)saturate(value, -0x1p63, nextafter(0x1p63, 0)); break;
    case KILN_U8: ((u8 *)base)[index] = (u8)saturate(value, 0, UINT8_MAX); break;
    case KILN_U16: ((u16 *)base)[index] = (u16)saturate(value, 0, UINT16_MAX); break;
    }
}
