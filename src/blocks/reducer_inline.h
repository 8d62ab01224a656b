/* What a reduction computes: each element becomes a term, and the terms are joined two at a time. */
#pragma once

/* The result undoes the term: negated terms give a minimum, and squares a Euclidean norm. */
enum { TERM_PLAIN, TERM_NEGATED, TERM_ABS, TERM_SQUARE };
/* NaN wins JOIN_LARGEST, and loses JOIN_LARGEST_NUMBER. */
enum { JOIN_SUM, JOIN_PRODUCT, JOIN_LARGEST, JOIN_LARGEST_NUMBER, JOIN_KINDS };

/* All zeros is a plain sum. Squares are only ever summed. */
typedef struct {
    u32 term, join;
    bool mean;
} reducer;

ANYWHERE float join_identity(u32 join) {
    return f32_from_bits(join == JOIN_SUM       ? 0
                         : join == JOIN_PRODUCT ? 0x3f800000   /* 1 */
                         : join == JOIN_LARGEST ? 0xff800000   /* minus infinity */
                                                : 0x7fc00000); /* NaN */
}

/* For an extreme with its position. The larger key has the larger term, or else the earlier position; none is 0. */
ANYWHERE u64 key_of(u32 join, float term, u32 position) {
    u32 bits = f32_bits(term + 0.0f), rank = bits ^ ((u32)((i32)bits >> 31) | 0x80000000);
    if (term != term) rank = join == JOIN_LARGEST ? 0xffffffff : 0;
    return (u64)rank << 32 | ~position;
}

ANYWHERE u32 key_position(u64 key) { return ~(u32)key; }
ANYWHERE float key_term(u64 key) { return f32_from_bits((u32)(key >> 32) ^ (key >> 63 ? 0x80000000 : 0xffffffff)); }
