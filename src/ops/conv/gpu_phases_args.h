/* The arguments of gpu_phases.cu. */
#pragma once

#include "blocks/gpu/gemm_args.h"

/* Phase p meets tap t if the stride divides p + lift - t dilation. The quotient less `lifted` is a position of y. */
typedef struct {
    divisor stride;
    i64 dilation, lift,
        lifted;     /* lift is the padding plus `lifted` strides, which keep the dividend from going negative */
    i64 first_taps; /* a phase's first tap is below this, if it has one */
    i64 long_taps;  /* phases whose first tap is below this have `most` taps; others have `fewer` */
    divisor most, fewer;
} phase_axis;

typedef struct {
    gemm_args gemm;
    phase_axis axis[3]; /* innermost first, like the digits */
    i64 filters;        /* the size of k without its taps */
} phases_args;
