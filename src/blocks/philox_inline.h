/* Philox4x32-10, and dropout drawn from it. A draw depends only on its place, so any thread anywhere can make it. */
#pragma once

#define PHILOX_ROUNDS 10
#define PHILOX_FIRST_FACTOR 0xd2511f53u
#define PHILOX_SECOND_FACTOR 0xcd9e8d57u
#define PHILOX_LOW_STEP 0x9e3779b9u /* of the key */
#define PHILOX_HIGH_STEP 0xbb67ae85u

typedef struct {
    u32 word[4];
} philox_block;

/* The counter is (block, offset) and the key is the seed, each with its low word first. */
ANYWHERE philox_block philox(u64 seed, u64 offset, u64 block) {
    u32 a = (u32)block, b = (u32)(block >> 32), c = (u32)offset, d = (u32)(offset >> 32);
    u32 key_low = (u32)seed, key_high = (u32)(seed >> 32);
    for (int round = 0; round < PHILOX_ROUNDS; round++) {
        u64 first = (u64)PHILOX_FIRST_FACTOR * a, second = (u64)PHILOX_SECOND_FACTOR * c;
        a = (u32)(second >> 32) ^ b ^ key_low;
        b = (u32)second;
        c = (u32)(first >> 32) ^ d ^ key_high;
        d = (u32)first;
        key_low += PHILOX_LOW_STEP;
        key_high += PHILOX_HIGH_STEP;
    }
    philox_block result = {{a, b, c, d}};
    return result;
}

enum { DROPOUT_BLOCK = 8 }; /* elements that one Philox block decides, with 16 bits each */

typedef struct {
    u64 seed, offset;
    u32 threshold; /* a draw below it drops its element; 0 if nothing is ever dropped */
    float gain;    /* on what is kept */
} dropout_rule;

/* The probability is clamped to between 0 and 1, and NaN counts as 0. */
ANYWHERE dropout_rule dropout_rule_of(float probability, u64 seed, u64 offset) {
    float p = probability > 0 ? (probability < 1 ? probability : 1) : 0;
    dropout_rule rule = {seed, offset, (u32)(p * 65536), p < 1 ? 1 / (1 - p) : 0};
    return rule;
}

/* Bit i is set if element i of the block is kept. */
ANYWHERE u32 dropout_kept(dropout_rule rule, u64 block) {
    philox_block draws = philox(rule.seed, rule.offset, block);
    u32 kept = 0;
    for (int i = 0; i < DROPOUT_BLOCK; i++)
        kept |= (u32)((draws.word[i / 2] >> i % 2 * 16 & 0xffff) >= rule.threshold) << i;
    return kept;
}
