/* Numbers of any floating-point type, named by its kiln_type. A constant type costs nothing. */
#pragma once

#include "blocks/gpu/common.cuh"
#include "core/fp8_inline.h"

enum { TYPE_F32 = 1, TYPE_F16, TYPE_BF16, TYPE_E4M3 = 7, TYPE_E5M2, TYPE_E4M3_FNUZ, TYPE_E5M2_FNUZ, TYPE_I64 = 12 };

DEVICE int bytes_of(int type) { return type == TYPE_F32 ? 4 : type <= TYPE_BF16 ? 2 : 1; }

DEVICE fp8_format format_of(int type) {
    return fp8_format{type == TYPE_E4M3 || type == TYPE_E4M3_FNUZ ? 3 : 2, type >= TYPE_E4M3_FNUZ};
}

/* Element i of those packed in words, for the types of 16 bits or more. */
DEVICE float unpack_number(const u32 *words, int i, int type) {
    return type == TYPE_F32   ? unpack(words, i, f32())
           : type == TYPE_F16 ? unpack(words, i, f16())
                              : unpack(words, i, bf16());
}

/* `count` neighbours from element `at` on: a constant power of two up to 8, aligned as for load_words. */
DEVICE void load_numbers(float *values, const void *base, i64 at, int count, int type) {
    if (type == TYPE_F32) return load_f32(values, (const f32 *)base + at, count);
    if (type == TYPE_F16) return load_f32(values, (const f16 *)base + at, count);
    if (type == TYPE_BF16) return load_f32(values, (const bf16 *)base + at, count);
    u32 words[2];
    load_words(words, (const u8 *)base + at, count);
    UNROLL
    for (int i = 0; i < count; i++) {
        values[i] = fp8_to_f32(words[i / 4] >> i % 4 * 8 & 0xff, format_of(type));
        FINISH_HERE(values[i]);
    }
}

DEVICE void store_numbers(void *base, i64 at, const float *values, int count, int type) {
    if (type == TYPE_F32) return store_f32((f32 *)base + at, values, count);
    if (type == TYPE_F16) return store_f32((f16 *)base + at, values, count);
    if (type == TYPE_BF16) return store_f32((bf16 *)base + at, values, count);
    u32 words[2] = {};
    UNROLL
    for (int i = 0; i < count; i++) words[i / 4] |= fp8_from_f32(values[i], format_of(type)) << i % 4 * 8;
    store_words((u8 *)base + at, words, count);
}

DEVICE float load_number(const void *base, i64 at, int type) {
    float value;
    load_numbers(&value, base, at, 1, type);
    return value;
}

DEVICE void store_number(void *base, i64 at, float value, int type) { store_numbers(base, at, &value, 1, type); }
