/* Bit mixing, and the small seeded generator behind test data. */
#pragma once

#include "core/base.h"

typedef struct {
    u64 state;
} rng;

/* The SplitMix64 finaliser: each input bit flips about half of the output bits. */
static inline u64 mix_bits(u64 x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

static inline u64 random_bits(rng *r) { return mix_bits(r->state += 0x9e3779b97f4a7c15); }
/* Both ends included. */
static inline i64 random_between(rng *r, i64 low, i64 high) {
    return low + (i64)(random_bits(r) % (u64)(high - low + 1));
}
static inline bool random_one_in(rng *r, i64 n) { return random_between(r, 1, n) == 1; }
/* Uniform in [-1, 1). */
static inline double random_real(rng *r) { return (double)(random_bits(r) >> 11) * 0x1p-52 - 1; }

#define RANDOM_PICK(r, ...) ((const i64[]){__VA_ARGS__})[random_between(r, 0, COUNT(((i64[]){__VA_ARGS__})) - 1)]
