/* What any kernel may want beyond its prelude: lanes, division, conversions, and wide loads and stores. */
#pragma once

#include "blocks/gpu/divisor_args.h"

#define ANYWHERE DEVICE
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b)-1) / (b))

/* Hints that only AMD's compiler needs: see amd.cuh. */
#ifndef FINISH_HERE
#define FINISH_HERE(number)
#define SAME_IN_WAVE(number) (number)
#endif

DEVICE int lane_id() { return (u32)thread_id() % WAVE; }
DEVICE int wave_id() { return SAME_IN_WAVE((u32)thread_id() / WAVE); }

DEVICE float wave_read_xor(float value, int mask) { return f32_from_bits(wave_read_xor(f32_bits(value), mask)); }

/* Every lane gets the sum, with the same bits. */
DEVICE float wave_sum(float value) {
    UNROLL
    for (int mask = WAVE / 2; mask; mask /= 2) value += wave_read_xor(value, mask);
    return value;
}

/* For n >= 0. */
DEVICE i32 quotient(i32 n, const divisor &d) { return (multiply_high(n, d.multiplier) + n) >> d.shift; }

/* With the multiplier rounded down the first guess is never too high, and what it leaves is below 2^31 for n < 2^61. */
DEVICE i64 quotient(i64 n, const divisor &d) {
    if (d.shift > 30) return n / d.value;
    u32 low = d.multiplier - 1;
    i64 guess = (n + (i64)((u64)(u32)(n >> 32) * low) + multiply_high((u32)n, low)) >> d.shift;
    return guess + quotient((i32)((u32)n - (u32)guess * (u32)d.value), d);
}

/* Takes the lowest digit off a mixed-radix number: gives n % d and leaves n / d. */
DEVICE i32 take_digit(i32 &n, const divisor &d) {
    i32 whole = n;
    n = quotient(whole, d);
    return whole - n * (i32)d.value;
}

DEVICE i64 take_digit(i64 &n, const divisor &d) {
    i64 whole = n;
    n = quotient(whole, d);
    return whole - n * d.value;
}

DEVICE float to_f32(f32 x) { return x; }
DEVICE float to_f32(bf16 x) { return f32_from_bits((u32)x.bits << 16); }
DEVICE float to_f32(i8 x) { return x; }

DEVICE void set_f32(f32 &to, float x) { to = x; }
DEVICE void set_f32(f16 &to, float x) { to.bits = (u16)round_pair(x, 0, f16()); }
DEVICE void set_f32(bf16 &to, float x) { to.bits = (u16)round_pair(x, 0, bf16()); }

struct alignas(16) bytes16 {
    u32 word[4];
};
struct alignas(8) bytes8 {
    u32 word[2];
};

/* Moves 1, 2, 4 or 8 bytes, or a multiple of 16 (a constant), between memory and words in registers, by the widest
 * accesses. The memory is aligned to the smaller of that count and 16. */
DEVICE void load_words(u32 *words, const void *from, int bytes) {
    if (bytes >= 16) {
        UNROLL
        for (int i = 0; i < bytes / 16; i++) {
            bytes16 v = ((const bytes16 *)from)[i];
            UNROLL
            for (int j = 0; j < 4; j++) words[4 * i + j] = v.word[j];
        }
    } else if (bytes == 8) {
        bytes8 v = *(const bytes8 *)from;
        words[0] = v.word[0], words[1] = v.word[1];
    } else {
        words[0] = bytes == 4 ? *(const u32 *)from : bytes == 2 ? *(const u16 *)from : *(const u8 *)from;
    }
}

DEVICE void store_words(void *to, const u32 *words, int bytes) {
    if (bytes >= 16) {
        UNROLL
        for (int i = 0; i < bytes / 4; i += 4)
            ((bytes16 *)to)[i / 4] = bytes16{{words[i], words[i + 1], words[i + 2], words[i + 3]}};
    } else if (bytes == 8) *(bytes8 *)to = bytes8{{words[0], words[1]}};
    else if (bytes == 4) *(u32 *)to = words[0];
    else if (bytes == 2) *(u16 *)to = (u16)words[0];
    else *(u8 *)to = (u8)words[0];
}

/* Element i of those packed in words, and word i of packed values. The last argument names the type. */
DEVICE float unpack(const u32 *words, int i, f32) { return f32_from_bits(words[i]); }
DEVICE float unpack(const u32 *words, int i, f16) { return to_f32(f16{(u16)(words[i / 2] >> i % 2 * 16)}); }
DEVICE float unpack(const u32 *words, int i, bf16) {
    return f32_from_bits(i % 2 ? words[i / 2] & 0xffff0000 : words[i / 2] << 16);
}
DEVICE float unpack(const u32 *words, int i, i8) { return (i8)(words[i / 4] >> i % 4 * 8); }
DEVICE u32 pack(const float *values, int i, int, f32) { return f32_bits(values[i]); }
DEVICE u32 pack(const float *values, int i, int count, f16) {
    return round_pair(values[2 * i], count > 1 ? values[2 * i + 1] : 0, f16());
}
DEVICE u32 pack(const float *values, int i, int count, bf16) {
    return round_pair(values[2 * i], count > 1 ? values[2 * i + 1] : 0, bf16());
}

/* `count` neighbours in memory as floats, and back. It is a constant power of two up to 16, and the memory is aligned
 * as for load_words. Templates, since C would need a copy for each type. */
template <typename type> DEVICE void load_f32(float *values, const type *from, int count) {
    u32 words[16];
    load_words(words, from, count * sizeof(type));
    UNROLL
    for (int i = 0; i < count; i++) values[i] = unpack(words, i, type());
}

template <typename type> DEVICE void store_f32(type *to, const float *values, int count) {
    u32 words[16];
    UNROLL
    for (int i = 0; i < CEIL_DIV(count * (int)sizeof(type), 4); i++) words[i] = pack(values, i, count, type());
    store_words(to, words, count * sizeof(type));
}

/* to = alpha values + beta to, which is not read if beta is 0. Spoils the values. */
template <typename type> DEVICE void store_blended(type *to, float *values, int count, float alpha, float beta) {
    if (alpha != 1 || beta != 0) {
        float old[16] = {};
        if (beta != 0) load_f32(old, to, count);
        UNROLL
        for (int i = 0; i < count; i++) values[i] = fmaf(alpha, values[i], beta * old[i]);
    }
    store_f32(to, values, count);
}
