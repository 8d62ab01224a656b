/* What the tests of attention on a GPU share. */
#pragma once

#include "ops/attention/gpu.h"
#include "support/gpu.h"

enum { MOST_CANDIDATES = 64 };

typedef struct {
    u32 type;
    i64 batch, heads, kv_heads, queries, keys, head_size, value_size;
} sizes;

kiln_attention attention_of(sizes s, bool backward);
kiln_gqa gqa_of(sizes s);
problem *problem_of(const void *description, u64 flags);

/* Holds candidates against the reference, and gives the largest error. */
double verify_candidates(const problem *p, const candidate *candidates, int count);
/* Verifies the first `most` candidates whose text holds `word`, or else the first of all, and frees the problem. */
double verify_offered(problem *p, const char *word, int most);
/* The same, but there must be one. */
double verify_required(problem *p, const char *word, int most);

/* Whatever lies past the lengths becomes NaN, and half of them have to be clamped. */
problem *with_lengths(problem *p);

/* Trial values. */
double key_length(const problem *p, i64 batch, rng *r);
double positive(const problem *p, i64 index, rng *r);
/* Four heads, whose scores fall, rise gently, rise by more than f16 holds within a tile, and by more than f32 does. */
double sloping_key(const problem *base, i64 index, rng *r);
