/* What gpu.c and gpu.cu agree on. */
#pragma once

#include "ops/ctc/shape_args.h"

enum { CTC_ROW_THREADS = 128, CTC_MOST_THREADS = 1024 };

/* mantissa 2^exponent */
typedef struct {
    float mantissa, exponent;
} chance;

/* The largest logit of a step, and the logarithm of the sum relative to it. */
typedef struct {
    float top, rest;
} normaliser;

/* The arrays are in the workspace. A row is one step of one sample, and there are `states` states at most. */
typedef struct {
    void *data[CTC_OPERANDS];
    ctc_shape shape;
    i32 states;
    chance *totals;          /* [sample] */
    chance *arrivals;        /* [direction][row][state] */
    chance *fronts;          /* [direction][sample][2][state] */
    normaliser *normalisers; /* [row] */
    float *log_p;            /* [row][0 for the blank, then each label], to base 2 */
    i32 *repeats; /* [sample][label]: twice the next label of the same class, or 0; plus 1 if none came before */
} ctc_args;
