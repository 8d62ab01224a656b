/* A reducer's terms and joins on flat arrays. As much memory as x has is asked for from `ahead` on. */
#pragma once

#include "blocks/cpu/vec.h"

#include "blocks/reducer_inline.h"

/* Any term but the square, by bit operations alone, so that one loop serves all three. */
INLINE vec vec_signed_term(u32 term, vec x) {
    return (vec)(((uvec)x & (term == TERM_ABS ? 0x7fffffffu : ~0u)) ^ (term == TERM_NEGATED ? 0x80000000u : 0));
}

/* tallies[i] = join(tallies[i], term(x[i])) */
void FN(join_elements)(reducer r, float *tallies, const float *x, uintptr_t ahead, i64 count);
/* tallies[i] = join(tallies[i], all the terms of row i) */
void FN(join_rows)(reducer r, float *tallies, const float *x, uintptr_t ahead, i64 rows, i64 columns);
void FN(join_clear)(reducer r, float *tallies, i64 count);
