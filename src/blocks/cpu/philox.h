/* blocks/philox_inline.h's generator, for a vector of blocks at a time. */
#pragma once

#include "blocks/cpu/vec.h"

#include "blocks/philox_inline.h"

/* A word of each block lies in the low half of a 64-bit lane, where the multiplier wants it. The high half is junk. */
enum { PHILOX_LANES = LANES / 2 };
typedef u64 philox_words __attribute__((vector_size(sizeof(vec))));

INLINE philox_words philox_product(philox_words a, u32 factor) {
    return (philox_words)uvec_multiply_evens((uvec)a, (uvec){0} + factor);
}

INLINE vec philox_pair(philox_words low, philox_words high) { return (vec)((low & 0xffffffff) | high << 32); }

/* Writes DROPOUT_BLOCK draws for each block. Both arrays must have room for a multiple of PHILOX_LANES blocks. */
static inline void philox_draws(dropout_rule rule, const u64 *blocks, i64 count, u16 *draws) {
    for (i64 i = 0; i < count; i += PHILOX_LANES, draws += (i64)PHILOX_LANES * DROPOUT_BLOCK) {
        philox_words a = (philox_words)vec_load((const float *)(blocks + i)), b = a >> 32;
        philox_words c = (philox_words){0} + rule.offset, d = c >> 32;
        UNROLL
        for (u64 round = 0; round < PHILOX_ROUNDS; round++) {
            philox_words first = philox_product(a, PHILOX_FIRST_FACTOR),
                         second = philox_product(c, PHILOX_SECOND_FACTOR);
            a = second >> 32 ^ b ^ (rule.seed + round * PHILOX_LOW_STEP), b = second;
            c = first >> 32 ^ d ^ ((rule.seed >> 32) + round * PHILOX_HIGH_STEP), d = first;
        }
        vec_store((float *)draws, vec_zip_low(philox_pair(a, c), philox_pair(b, d)));
        vec_store((float *)draws + LANES, vec_zip_high(philox_pair(a, c), philox_pair(b, d)));
    }
}
