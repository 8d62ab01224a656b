/* Hopper's matrix unit on FP8 in OCP's encodings. An operand is a tile of hopper.cuh whose every `elem` holds two
 * numbers, so a product takes 32 of k; neither operand can be transposed.
 *
 * The unit keeps only about 14 bits of these sums. Keep them short, and add them up outside it. */
#pragma once

#include "blocks/gpu/hopper.cuh"
#include "blocks/gpu/tile_rows.cuh"

#define FP8_TEXT(types, n, add, a, b)                                                                                  \
    "{.reg .pred add; setp.ne.b32 add, %" #add ", 0; wgmma.mma_async.sync.aligned.m64n" #n "k32.f32." types            \
    " {" NAMES_##n "}, " a ", %" #b ", add, 1, 1;}"
#define FP8_SHARED(types, n, i0, i1, i2, ...)                                                                          \
    if constexpr (N == n)                                                                                              \
        asm volatile(FP8_TEXT(types, n, i0, "%" #i2, i1) : SUMS_##n(sums) : "r"((int)add), "l"(b), "l"(a));
#define NAMES_72 NAMES_64 ", %32, %33, %34, %35"
#define NAMES_136 NAMES_128 ", %64, %65, %66, %67"
#define FP8_HELD(types, n, whole, i0, i1, i2, i3, i4, i5)                                                              \
    if constexpr (N == n)                                                                                              \
        asm volatile(FP8_TEXT(types, n, i0, "{%" #i2 ", %" #i3 ", %" #i4 ", %" #i5 "}", i1)                            \
                     : SUMS_##whole(sums), "+f"(more[0]), "+f"(more[1]), "+f"(more[2]), "+f"(more[3])                  \
                     : "r"((int)add), "l"(b), "r"(a.r[0]), "r"(a.r[1]), "r"(a.r[2]), "r"(a.r[3]));
#define EACH_HELD_WIDTH(types)                                                                                         \
    static_assert(N == 72 || N == 136, "no instruction has this width");                                               \
    FP8_HELD(types, 72, 64, 36, 37, 38, 39, 40, 41)                                                                    \
    FP8_HELD(types, 136, 128, 68, 69, 70, 71, 72, 73)

/* As squad_multiply, with both operands of one type. */
template <int N, int OPERAND_TYPE> DEVICE void squad_multiply_fp8(frag_sum *sums, u64 a, u64 b, bool add) {
    if constexpr (OPERAND_TYPE == TYPE_E4M3) {
        EACH_WIDTH(FP8_SHARED, "e4m3.e4m3");
    } else {
        EACH_WIDTH(FP8_SHARED, "e5m2.e5m2");
    }
}

/* `a` is E4M3, from codes_as_a. The last 8 columns go to the first half of one more fragment. */
template <int N, int B_TYPE> DEVICE void squad_multiply_fp8(frag_sum *sums, const frag_a &a, u64 b, bool add) {
    float *more = sums[N / 16].v;
    if constexpr (B_TYPE == TYPE_E4M3) {
        EACH_HELD_WIDTH("e4m3.e4m3");
    } else {
        EACH_HELD_WIDTH("e4m3.e5m2");
    }
}

/* Each of the selector's four low digits names one of the eight bytes. */
DEVICE u32 pick_bytes(u32 low, u32 high, u32 selector) { return __byte_perm(low, high, selector); }

/* Rounds to nearest and saturates, infinities too. The first number is the low byte. */
DEVICE u32 round_to_e4m3(float a, float b, float c, float d) {
    u32 word;
    asm("{.reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1; cvt.rn.satfinite.e4m3x2.f32 high, %4, %3;"
        "mov.b32 %0, {low, high};}"
        : "=r"(word)
        : "f"(a), "f"(b), "f"(c), "f"(d));
    return word;
}

/* A lane's four columns of its row r. */
DEVICE u32 row_as_e4m3(const frag_sum &sum, int r) {
    return round_to_e4m3(sum.v[2 * r], sum.v[2 * r + 1], sum.v[2 * r + 4], sum.v[2 * r + 5]);
}

/* As store_row, for E4M3 in runs of 8. */
DEVICE void store_e4m3_row(row_target to, const frag_sum *sums, int count, int r) {
    UNROLL
    for (int n = 0; n < count; n += 4) {
        u32 words[4] = {};
        UNROLL
        for (int j = 0; j < MIN(4, count - n); j++) {
            frag_sum sum = sums[n + j];
            UNROLL
            for (int i = 0; i < SUM_SIZE; i++) sum.v[i] = fmaf(sum.v[i], 0, sum.v[i]); /* infinity becomes NaN */
            words[j] = row_as_e4m3(sum, r);
        }
        transpose_in_row(words);
        UNROLL
        for (int half = 0; half < 2; half++) {
            u32 selector = half ? 0x7632 : 0x5410;
            u32 run[2] = {pick_bytes(words[0], words[1], selector), pick_bytes(words[2], words[3], selector)};
            int col = 16 * (n + row_lane()) + 8 * half;
            if (col < to.size) store_words((u8 *)to.data + col, run, 8);
        }
    }
}

/* The unit of pack_codes: the spacing of f16's subnormals, whose bits are therefore whole numbers. */
#define CODE_UNIT (1.0f / (1 << 24))

/* Four codes below 128, in CODE_UNITs, as bytes. They round to nearest, a negative one is 0, and NaN stays NaN.
 */
DEVICE u32 pack_codes(float a, float b, float c, float d) {
    u32 low, high;
    asm("cvt.rn.relu.f16x2.f32 %0, %2, %1;" : "=r"(low) : "f"(a), "f"(b));
    asm("cvt.rn.relu.f16x2.f32 %0, %2, %1;" : "=r"(high) : "f"(c), "f"(d));
    return pick_bytes(low, high, 0x6420);
}

/* Two fragments of such codes side by side, as the left side of another product. No lane hands a number to another, so
 * each run of 16 columns comes out in the order of fp8_k_at, and the right side must have the same. */
DEVICE frag_a codes_as_a(const frag_sum *pair) {
    frag_a a;
    UNROLL
    for (int i = 0; i < 4; i++) {
        const float *row = pair[i / 2].v + i % 2 * 2;
        a.r[i] = pack_codes(row[0], row[1], row[4], row[5]);
    }
    return a;
}

/* The column that stands at a place in such a run: 0 1 8 9 2 3 10 11 and so on. */
DEVICE int fp8_k_at(int place) { return place / 4 * 2 + place % 2 + place / 2 % 2 * 8; }
