/* The way back from a reduction on a CPU: a formula over a patch, in which each element also meets its own results. */
#pragma once

#include "blocks/cpu/reduce.h"
#include "blocks/cpu/vec.h"

enum { SPREAD_INPUTS = 2, SPREAD_RESULTS = 5, SPREAD_HINTS = 3 };

typedef struct {
    float *out; /* may be one of the inputs */
    const float *in[SPREAD_INPUTS];
    const float *results[SPREAD_RESULTS]; /* arrays for the group's `results` patch */
    patch_place hint[SPREAD_HINTS];       /* memory to ask for meanwhile */
} spread_arrays;

/* All constants: an INLINE formula, and how many of each kind of array there are. */
typedef struct {
    vec (*formula)(const void *context, const vec *in, const vec *results);
    int inputs, results, hints;
} spread_form;

INLINE void spread_vector(spread_form f, const void *context, bool across, const spread_arrays *a, vec *results, i64 i,
                          i64 n) {
    vec in[SPREAD_INPUTS];
    UNROLL
    for (int k = 0; k < f.hints; k++) prefetch_address(a->hint[k].start + (uintptr_t)(i * a->hint[k].column_bytes));
    UNROLL
    for (int k = 0; k < f.inputs; k++) in[k] = vec_load_n(a->in[k] + i, n);
    UNROLL
    for (int k = 0; k < across * f.results; k++) results[k] = vec_load_n(a->results[k] + i, n);
    vec_store_n(a->out + i, f.formula(context, in, results), n);
}

/* A row lies `across` the results, or else all of it has the same ones. */
INLINE void spread_rows(spread_form f, const void *context, bool across, i64 rows, i64 columns, i64 result_step,
                        spread_arrays a) {
    for (; rows; rows--, a.out += columns) {
        vec results[SPREAD_RESULTS];
        UNROLL
        for (int k = 0; k < !across * f.results; k++) /* NOLINTNEXTLINE(clang-analyzer-core.*): the caller wrote them */
            results[k] = vec_splat(*a.results[k]);
        i64 i = 0;
        for (; i + LANES <= columns; i += LANES) spread_vector(f, context, across, &a, results, i, LANES);
        if (i < columns) spread_vector(f, context, across, &a, results, i, columns - i);
        UNROLL
        for (int k = 0; k < f.hints; k++) a.hint[k].start += (uintptr_t)a.hint[k].row_bytes;
        UNROLL
        for (int k = 0; k < f.inputs; k++) a.in[k] += columns;
        UNROLL
        for (int k = 0; k < f.results; k++) a.results[k] += result_step;
    }
}

INLINE void spread_patch(spread_form f, const void *context, const reduce_group *g, const patch *p, spread_arrays a) {
    i64 result_step = g->results.rows > 1 ? g->results.columns : 0;
    if (g->results.columns > 1) spread_rows(f, context, true, p->rows, p->columns, result_step, a);
    else spread_rows(f, context, false, p->rows, p->columns, result_step, a);
}
