/* What AVX-512-BF16 adds to vec.h, for the *.dots.c files. */
#pragma once

#include "blocks/cpu/vec.h"

/* 32 numbers of bf16, rounded to nearest even. Subnormal ones become 0. */
INLINE __m512i round_both(vec first, vec second) { return (__m512i)_mm512_cvtne2ps_pbh(second, first); }

/* Word i takes number i of each half. */
INLINE __m512i paired(__m512i both) {
    const uvec lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return _mm512_permutexvar_epi16((__m512i)(lanes | (lanes + LANES) << 16), both);
}
